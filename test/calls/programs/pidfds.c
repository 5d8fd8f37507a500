// clone3, pidfds, and the calls that look into a process.
#include "calls.h"

#include <sched.h>
#include <sys/uio.h>

enum { BY_PIDFD = 3, KCMP_FILE = 0, KCMP_VM = 1 };

struct clone_arguments {
  uint64_t flags, pidfd, child_id, parent_id, exit_signal, stack, stack_size, tls, chosen_ids[2], cgroup, unknown[4];
};

#define CLONE3(...) syscall(SYS_clone3, &(struct clone_arguments){__VA_ARGS__}, sizeof(struct clone_arguments))

static int pidfd_of(pid_t process, int flags) { return syscall(SYS_pidfd_open, process, flags); }

static int send_signal(int pidfd, int number, siginfo_t *info) {
  return syscall(SYS_pidfd_send_signal, pidfd, number, info, 0);
}

static int take(int pidfd, int fd) { return syscall(SYS_pidfd_getfd, pidfd, fd, 0); }

static void *has_no_pidfd(void *unused) {
  CHECK(pidfd_of(gettid(), 0) == -1);
  FAILS(unshare(CLONE_THREAD), EINVAL);
  return unused;
}

static void the_life_of_a_child(void) {
  siginfo_t info;
  pid_t child = CHILD(pause());
  int fd = pidfd_of(child, 0), nonblocking = pidfd_of(child, O_NONBLOCK), epoll = epoll_create1(0);
  CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC && events_of(fd) == 0 && send_signal(fd, 0, NULL) == 0);
  CHECK(has(FORMAT("/proc/self/fdinfo/%d", fd), FORMAT("Pid:\t%d\n", child)));
  FAILS(waitid(BY_PIDFD, nonblocking, &info, WEXITED), EAGAIN);
  CHECK(waitid(BY_PIDFD, nonblocking, &info, WEXITED | WNOHANG) == 0 && info.si_pid == 0);
  AS_USER(FAILS(send_signal(fd, SIGKILL, NULL), EPERM); FAILS(waitid(BY_PIDFD, fd, &info, WEXITED), ECHILD));
  FAILS(send_signal(fd, SIGTERM, &(siginfo_t){.si_signo = SIGINT, .si_code = SI_QUEUE}), EINVAL);
  FAILS(send_signal(fd, SIGTERM, &(siginfo_t){.si_signo = SIGTERM, .si_code = SI_USER}), EPERM);
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN}) == 0);
  CHECK(send_signal(fd, SIGTERM, &(siginfo_t){.si_signo = SIGTERM, .si_code = SI_QUEUE}) == 0);
  CHECK(epoll_wait(epoll, &(struct epoll_event){0}, 1, -1) == 1 && events_of(fd) == POLLIN);
  CHECK(waitid(BY_PIDFD, fd, &info, WEXITED) == 0 && info.si_pid == child && info.si_status == SIGTERM);
  CHECK(events_of(fd) & POLLIN);
  FAILS(send_signal(fd, 0, NULL), ESRCH);
  FAILS(take(fd, 0), ESRCH);
  FAILS(waitid(BY_PIDFD, fd, &info, WEXITED), ECHILD);
  FAILS(pidfd_of(child, 0), ESRCH);
  FAILS(pidfd_of(0, 0), EINVAL);
  FAILS(pidfd_of(getpid(), 1), EINVAL);
  FAILS(send_signal(epoll, 0, NULL), EBADF);
  FAILS(waitid(BY_PIDFD, epoll, &info, WEXITED), EBADF);
  CHECK(unshare(CLONE_FILES | CLONE_FS) == 0);
  in_thread(has_no_pidfd);
}

static void cloning(void) {
  int fd = -1, id = 0;
  struct sigaction action;
  siginfo_t info;
  catch_signal(SIGUSR1, 0);
  long child = CLONE3(CLONE_PIDFD | CLONE_PARENT_SETTID | BIT(32), (uintptr_t)&fd, .parent_id = (uintptr_t)&id,
                      .exit_signal = SIGCHLD);
  if (child == 0)
    _exit(sigaction(SIGUSR1, NULL, &action) == 0 && action.sa_handler == SIG_DFL ? 7 : 1);
  CHECK(child > 0 && id == child && waitid(BY_PIDFD, fd, &info, WEXITED) == 0 && info.si_status == 7 && close(fd) == 0);
  if ((child = syscall(SYS_clone, CLONE_PIDFD | SIGCHLD, 0, &id, 0, 0)) == 0)
    _exit(fcntl(fd, F_GETFD) == -1 ? 8 : 1);
  CHECK(id == fd && await(fd, POLLIN) == POLLIN && end_of(child) == 8);

  FAILS(CLONE3(CLONE_PIDFD, (uintptr_t)BAD), EFAULT);
  FAILS(CLONE3(SIGCHLD), EINVAL);
  FAILS(CLONE3(BIT(60)), EINVAL);
  FAILS(CLONE3(CLONE_SIGHAND), EINVAL);
  FAILS(CLONE3(.exit_signal = 65), EINVAL);
  FAILS(CLONE3(.stack_size = PAGE), EINVAL);
  FAILS(CLONE3(.unknown[3] = 1), E2BIG);
  FAILS(syscall(SYS_clone3, &(struct clone_arguments){0}, 63), EINVAL);
  FAILS(syscall(SYS_clone3, BAD, 64), EFAULT);
  FAILS(waitpid(-1, NULL, __WALL), ECHILD);
}

static void descriptors_of_a_child(void) {
  int ready[2], own[2];
  CHECK(pipe(ready) == 0);
  pid_t child =
      CHILD(CHECK(pipe(own) == 0 && dup2(own[0], 50) == 50); PUT(own[1], "inside"); PUT(ready[1], "x"); pause());
  GET(ready[0], "x");
  int pidfd = pidfd_of(child, 0), fd = take(pidfd, 50);
  CHECK(fcntl(fd, F_GETFD) == FD_CLOEXEC);
  GET(fd, "inside");
  FAILS(take(pidfd, NOT_OPEN), EBADF);
  FAILS(syscall(SYS_pidfd_getfd, pidfd, 50, 1), EINVAL);
  AS_USER(FAILS(take(pidfd, 50), EPERM));
  // Linux can be built without it.
  if (is_libos() || syscall(SYS_kcmp, child, child, KCMP_VM, 0, 0) == 0) {
    CHECK(syscall(SYS_kcmp, getpid(), child, KCMP_FILE, fd, 50) == 0 &&
          syscall(SYS_kcmp, getpid(), child, KCMP_FILE, ready[0], 50) > 0);
    CHECK(syscall(SYS_kcmp, getpid(), child, KCMP_VM, 0, 0) > 0);
    FAILS(syscall(SYS_kcmp, getpid(), child, KCMP_FILE, fd, NOT_OPEN), EBADF);
  }
  CHECK(kill(child, SIGKILL) == 0);
}

static void own_memory(void) {
  char *edge = cliff(), bytes[8] = "";
  struct iovec local = {bytes, 8};
  CHECK(process_vm_writev(getpid(), &(struct iovec){"abc", 3}, 1, &(struct iovec){edge - 3, 3}, 1, 0) == 3);
  CHECK(process_vm_readv(getpid(), &local, 1, (struct iovec[]){{edge - 2, 2}, {edge, 4}}, 2, 0) == 2 &&
        strcmp(bytes, "bc") == 0);
  FAILS(process_vm_readv(getpid(), &local, 1, &(struct iovec){edge, 1}, 1, 0), EFAULT);
  FAILS(process_vm_readv(getpid(), &local, 1, &local, 1, 1), EINVAL);
  FAILS(process_vm_readv(INT_MAX, &local, 1, &local, 1, 0), ESRCH);
}

int main(void) {
  RUN(the_life_of_a_child);
  RUN(cloning);
  RUN(descriptors_of_a_child);
  RUN(own_memory);
}
