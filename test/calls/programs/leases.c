// Leases and F_NOTIFY tell a description's owner what others do.
#include "calls.h"

static int signalled_fd(void) {
  sigset_t set = block_signal(SIGRTMIN);
  siginfo_t info;
  CHECK(sigtimedwait(&set, &info, &(struct timespec){10}) == SIGRTMIN && info.si_code == POLL_MSG);
  return info.si_fd;
}

static int open_for_signals(const char *path, int flags) {
  int fd = open(path, flags, 0644);
  block_signal(SIGRTMIN);
  CHECK(fcntl(fd, F_SETSIG, SIGRTMIN) == 0);
  return fd;
}

static void who_gets_a_lease(void) {
  int fd = open("file", O_RDONLY | O_CREAT, 0644), other = open("file", O_WRONLY), ends[2];
  CHECK(pipe(ends) == 0 && fcntl(fd, F_GETLEASE) == F_UNLCK);
  FAILS(fcntl(ends[0], F_SETLEASE, F_RDLCK), EINVAL);
  FAILS(fcntl(fd, F_SETLEASE, 9), EINVAL);
  FAILS(fcntl(fd, F_SETLEASE, F_UNLCK), EAGAIN);
  FAILS(fcntl(fd, F_SETLEASE, F_RDLCK), EAGAIN);
  FAILS(fcntl(fd, F_SETLEASE, F_WRLCK), EAGAIN);
  CHECK(close(other) == 0);
  AS_USER(FAILS(fcntl(fd, F_SETLEASE, F_RDLCK), EACCES));
  CHECK(fcntl(fd, F_SETLEASE, F_RDLCK) == 0 && fcntl(fd, F_GETLEASE) == F_RDLCK && fcntl(fd, F_GETOWN) == getpid());
  CHECK(open("file", O_RDONLY | O_NONBLOCK) >= 0 && close(fd) == 0 && open("file", O_WRONLY | O_NONBLOCK) >= 0);
}

static void breaking_a_lease(void) {
  int fd = open_for_signals("leased", O_RDONLY | O_CREAT);
  CHECK(fcntl(fd, F_SETLEASE, F_WRLCK) == 0);
  pid_t reader = CHILD(CHECK(open("leased", O_RDONLY) >= 0));
  CHECK(signalled_fd() == fd && fcntl(fd, F_GETLEASE) == F_RDLCK && waitpid(reader, NULL, WNOHANG) == 0);
  CHECK(fcntl(fd, F_SETLEASE, F_RDLCK) == 0 && end_of(reader) == 0);

  FAILS(open("leased", O_WRONLY | O_NONBLOCK), EAGAIN);
  CHECK(signalled_fd() == fd && fcntl(fd, F_GETLEASE) == F_UNLCK);
  pid_t killed = CHILD(open("leased", O_WRONLY)), cutter = CHILD(CHECK(truncate("leased", 5) == 0));
  wait_until_asleep(killed);
  wait_until_asleep(cutter);
  CHECK(kill(killed, SIGKILL) == 0 && end_of(killed) == -SIGKILL && lseek(fd, 0, SEEK_END) == 0);
  CHECK(fcntl(fd, F_SETLEASE, F_UNLCK) == 0 && end_of(cutter) == 0 && lseek(fd, 0, SEEK_END) == 5);
}

static void directory_changes(void) {
  CHECK(mkdir("watched", 0755) == 0);
  int fd = open_for_signals("watched", O_RDONLY);
  // Linux can be built without it.
  if (fcntl(fd, F_NOTIFY, DN_CREATE) != 0 && errno == EINVAL && !is_libos())
    return;
  int file = creat("watched/a", 0644);
  CHECK(signalled_fd() == fd && mkdir("watched/b", 0755) == 0 && !is_pending(SIGRTMIN));
  FAILS(fcntl(file, F_NOTIFY, DN_CREATE), ENOTDIR);

  CHECK(fcntl(fd, F_NOTIFY, DN_RENAME | DN_MULTISHOT) == 0 && fcntl(fd, F_NOTIFY, DN_MODIFY) == 0);
  CHECK(write(file, "x", 1) == 1 && signalled_fd() == fd);
  CHECK(rename("watched/a", "watched/c") == 0 && signalled_fd() == fd);
  CHECK(rename("watched/b", "outside") == 0 && !is_pending(SIGRTMIN));
  CHECK(fcntl(fd, F_NOTIFY, 0) == 0 && write(file, "x", 1) == 1 && !is_pending(SIGRTMIN));
  CHECK(fcntl(fd, F_NOTIFY, DN_DELETE) == 0 && close(fd) == 0 && unlink("watched/c") == 0 && !is_pending(SIGRTMIN));
}

int main(void) {
  RUN(who_gets_a_lease);
  RUN(breaking_a_lease);
  RUN(directory_changes);
}
