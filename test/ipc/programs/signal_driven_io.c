// O_ASYNC, and the owner who gets the signal.
#include "ipc.h"

#include <sys/eventfd.h>
#include <sys/inotify.h>

// Takes the signal, which must come soon.
static siginfo_t expect(int number) {
  sigset_t set = block_signal(number);
  siginfo_t info;
  CHECK(sigtimedwait(&set, &info, &(struct timespec){20, 0}) == number);
  return info;
}

static int is_quiet(void) {
  sigset_t set;
  return sigpending(&set) == 0 && sigisemptyset(&set);
}

static void listen_to(int fd) {
  block_signal(SIGIO);
  CHECK(fcntl(fd, F_SETOWN, getpid()) == 0 && fcntl(fd, F_SETFL, O_ASYNC | O_NONBLOCK) == 0);
  CHECK(fcntl(fd, F_GETFL) & O_ASYNC);
}

static void owners(void) {
  int s[2], id;
  struct f_owner_ex owner;
  CHECK(setpgid(0, 0) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, s) == 0 && fcntl(s[0], F_GETOWN) == 0);
  CHECK(fcntl(s[0], F_SETOWN, getpid()) == 0 && fcntl(dup(s[0]), F_GETOWN) == getpid() && fcntl(s[1], F_GETOWN) == 0);
  CHECK(ioctl(s[0], SIOCSPGRP, &(int){-getpid()}) == 0 && ioctl(s[0], FIOGETOWN, &id) == 0 && id == -getpid());
  CHECK(fcntl(s[0], F_GETOWN_EX, &owner) == 0 && owner.type == F_OWNER_PGRP && owner.pid == getpid());
  FAILS(fcntl(s[0], F_SETOWN, INT_MAX), ESRCH);
  FAILS(fcntl(s[0], F_SETOWN, INT_MIN), EINVAL);
  FAILS(fcntl(s[0], F_SETOWN_EX, &(struct f_owner_ex){3, getpid()}), EINVAL);
  FAILS(fcntl(s[0], F_SETOWN_EX, BAD), EFAULT);
  FAILS(fcntl(s[0], F_SETSIG, 65), EINVAL);
  CHECK(fcntl(s[0], F_GETOWN) == -getpid());
  CHECK(IN_CHILD(CHECK(fcntl(s[0], F_SETOWN, getpid()) == 0)) == 0 && fcntl(s[0], F_GETOWN) == 0);
}

static void input(void) {
  int p[2];
  CHECK(pipe(p) == 0);
  listen_to(p[0]);
  CHECK(is_quiet());
  for (int round = 0; round < 2; round++) {
    PUT(p[1], "x");
    CHECK(expect(SIGIO).si_code == SI_KERNEL);
  }
  GET(p[0], "xx");
  CHECK(ioctl(p[0], FIOASYNC, &(int){0}) == 0 && !(fcntl(p[0], F_GETFL) & O_ASYNC));
  PUT(p[1], "x");
  CHECK(is_quiet() && ioctl(p[0], FIOASYNC, &(int){1}) == 0 && close(p[1]) == 0);
  expect(SIGIO);
}

static void room(void) {
  static char block[1 << 16];
  int s[2];
  CHECK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, s) == 0);
  listen_to(s[0]);
  PUT(s[0], "x");
  GET(s[1], "x");
  CHECK(is_quiet());
  while (write(s[0], block, sizeof block) > 0)
    ;
  while (read(s[1], block, sizeof block) > 0)
    ;
  expect(SIGIO);
}

static void chosen_signal(void) {
  int s[2];
  block_signal(SIGRTMIN);
  CHECK(socketpair(AF_UNIX, SOCK_DGRAM, 0, s) == 0);
  listen_to(s[1]);
  CHECK(fcntl(s[1], F_SETOWN_EX, &(struct f_owner_ex){F_OWNER_TID, gettid()}) == 0);
  CHECK(fcntl(s[1], F_SETSIG, SIGRTMIN) == 0 && fcntl(s[1], F_GETSIG) == SIGRTMIN);
  PUT(s[0], "x");
  siginfo_t info = expect(SIGRTMIN);
  CHECK(info.si_code == POLL_IN && info.si_fd == s[1] && info.si_band == (POLLIN | POLLRDNORM) && is_quiet());

  // SIGIO says that the queue has overflowed.
  CHECK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){1, 1}) == 0);
  for (int i = 0; i < 3; i++)
    PUT(s[0], "x");
  expect(SIGIO);
}

static void groups(void) {
  int p[2];
  CHECK(setpgid(0, 0) == 0 && pipe(p) == 0);
  pid_t member = CHILD(pause());
  listen_to(p[0]);
  CHECK(fcntl(p[0], F_SETOWN, -getpid()) == 0);
  PUT(p[1], "x");
  expect(SIGIO);
  CHECK(end_of(member) == -SIGIO);
}

static void other_files(void) {
  int master = posix_openpt(O_RDWR | O_NOCTTY), watcher = inotify_init(), counter = eventfd(0, 0);
  block_signal(SIGIO);
  CHECK(unlockpt(master) == 0);
  int terminal = open(ptsname(master), O_RDWR | O_NOCTTY);
  CHECK(fcntl(terminal, F_SETFL, O_ASYNC) == 0 && fcntl(terminal, F_GETOWN) == getpid());
  PUT(master, "line\n");
  expect(SIGIO);

  listen_to(watcher);
  CHECK(inotify_add_watch(watcher, ".", IN_CREATE) > 0 && mkdir("new", 0700) == 0);
  expect(SIGIO);

  FAILS(ioctl(counter, FIOASYNC, &(int){1}), ENOTTY);
  CHECK(fcntl(counter, F_SETFL, O_ASYNC) == 0 && !(fcntl(counter, F_GETFL) & O_ASYNC));
}

int main(void) {
  RUN(owners);
  RUN(input);
  RUN(room);
  RUN(chosen_signal);
  RUN(groups);
  RUN(other_files);
}
