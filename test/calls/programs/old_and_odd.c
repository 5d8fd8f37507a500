// Old forms of calls, and the errors of unusual requests.
#include "calls.h"

#include <net/if.h>
#include <sys/eventfd.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <termios.h>

enum { RNDGETENTCNT = 0x80045200, ARCH_GET_CPUID = 0x1011 };

static void file_systems(void) {
  char name[64];
  struct stat status;
  struct statfs usage;
  uint64_t old[4];
  CHECK(stat("/dev/shm", &status) == 0 && statfs("/dev/shm", &usage) == 0);
  CHECK(syscall(SYS_ustat, status.st_dev, old) == 0 && old[1] > 0 && old[1] <= usage.f_files);
  FAILS(syscall(SYS_ustat, -1, old), EINVAL);
  // Linux can be built without it.
  long index = syscall(SYS_sysfs, 1, "tmpfs"), count = syscall(SYS_sysfs, 3);
  if (count > 0 || is_libos()) {
    CHECK(index < count && syscall(SYS_sysfs, 2, index, name) == 0 && strcmp(name, "tmpfs") == 0);
    FAILS(syscall(SYS_sysfs, 2, count, name), EINVAL);
    FAILS(syscall(SYS_sysfs, 1, "none"), EINVAL);
  }
}

static void devices(void) {
  struct {
    uint16_t input, output, control, local;
    uint8_t discipline, characters[8];
  } old;
  struct termios before, after;
  int terminal = posix_openpt(O_RDWR | O_NOCTTY), bits;
  CHECK(tcgetattr(terminal, &before) == 0 && ioctl(terminal, TCGETA, &old) == 0 && old.local & ECHO);
  old.local &= ~ECHO;
  old.characters[VINTR] = 'x';
  CHECK(ioctl(terminal, TCSETAW, &old) == 0 && tcgetattr(terminal, &after) == 0);
  CHECK(after.c_lflag == (before.c_lflag & ~ECHO) && after.c_cc[VINTR] == 'x' &&
        after.c_cc[VSUSP] == before.c_cc[VSUSP]);
  CHECK(ioctl(open("/dev/urandom", O_RDONLY), RNDGETENTCNT, &bits) == 0 && bits > 0);
}

static void sources_of_events(void) {
  int ends[2], watcher = inotify_init();
  CHECK(pipe(ends) == 0 && inotify_add_watch(watcher, ".", IN_CREATE | IN_ONLYDIR) == 1);
  CHECK(has(FORMAT("/proc/self/fdinfo/%d", watcher), "\ninotify wd:1 ino:") &&
        has(FORMAT("/proc/self/fdinfo/%d", watcher), " mask:100 "));
  FAILS(splice(watcher, NULL, ends[1], NULL, 64, 0), EINVAL);
  FAILS(splice(ends[0], NULL, eventfd(0, 0), NULL, 8, 0), EINVAL);
  FAILS(splice(open(".", O_RDONLY), NULL, ends[1], NULL, 1, 0), EINVAL);
}

static void sockets(void) {
  int ends[2], fd = socket(AF_INET, SOCK_STREAM, 0);
  FAILS(socket(AF_INET, SOCK_RAW, 0), EPROTONOSUPPORT);
  FAILS(socketpair(AF_INET, SOCK_DGRAM, IPPROTO_TCP, ends), EPROTONOSUPPORT);
  FAILS(socketpair(AF_INET, SOCK_STREAM, 0, ends), EOPNOTSUPP);
  FAILS(getsockopt(fd, IPPROTO_UDP, 1, ends, &(socklen_t){4}), EOPNOTSUPP);
  become_user();
  FAILS(ioctl(fd, SIOCSIFFLAGS, BAD), EFAULT);
  FAILS(ioctl(fd, SIOCSIFFLAGS, &(struct ifreq){.ifr_name = "none"}), EPERM);
}

static void signals(void) {
  pid_t child = CHILD(pause());
  int directory = open(FORMAT("/proc/%d", child), O_RDONLY);
  CHECK(syscall(SYS_pidfd_send_signal, directory, SIGTERM, NULL, 0) == 0 && end_of(child) == -SIGTERM);
  FAILS(syscall(SYS_pidfd_send_signal, directory, SIGTERM, NULL, 0), ESRCH);
  FAILS(syscall(SYS_pidfd_send_signal, open("/proc/self/task", O_RDONLY), 0, NULL, 0), EBADF);
  block_signal(SIGRTMIN);
  CHECK(setrlimit(RLIMIT_SIGPENDING, &(struct rlimit){0}) == 0);
  FAILS(syscall(SYS_tkill, getpid(), SIGRTMIN), EAGAIN);
  CHECK(kill(getpid(), SIGRTMIN) == 0 && is_pending(SIGRTMIN));
}

static void own_settings(void) {
  FAILS(prctl(PR_SET_NO_NEW_PRIVS, 1, 1, 0, 0), EINVAL);
  FAILS(prctl(PR_GET_NO_NEW_PRIVS, 1, 0, 0, 0), EINVAL);
  FAILS(syscall(SYS_clock_nanosleep, CLOCK_THREAD_CPUTIME_ID, 0, &(struct timespec){0}, NULL), EOPNOTSUPP);
  CHECK(syscall(SYS_arch_prctl, ARCH_GET_CPUID, 0) == 1);
}

int main(void) {
  RUN(file_systems);
  RUN(devices);
  RUN(sources_of_events);
  RUN(sockets);
  RUN(signals);
  RUN(own_settings);
}
