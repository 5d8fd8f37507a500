/* No descriptor, id or call gives one user a way to another's processes, pipes or terminals. */
#include "../../../support/check.h"

#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>

enum { USER = 65534 };

#define AS_USER(...) CHECK(IN_CHILD(become_user(); __VA_ARGS__) == 0)

static void become_user(void) { CHECK(setgroups(0, NULL) == 0 && setgid(USER) == 0 && setuid(USER) == 0); }

static int reopen(int fd, int flags) {
  char path[32];
  sprintf(path, "/proc/self/fd/%d", fd);
  return open(path, flags | O_NONBLOCK | O_NOCTTY);
}

static void pipes(void) {
  int p[2];
  CHECK(pipe(p) == 0);
  AS_USER({
    FAILS(reopen(p[1], O_RDONLY), EACCES);
    FAILS(reopen(p[0], O_WRONLY), EACCES);
    FAILS(reopen(p[0], O_RDONLY), EACCES);
    CHECK(pipe(p) == 0 && reopen(p[1], O_RDWR) >= 0);
  });
  CHECK(reopen(p[1], O_RDONLY) >= 0);
}

static int new_master(void) {
  int master = posix_openpt(O_RDWR | O_NOCTTY);
  CHECK(master >= 0 && unlockpt(master) == 0);
  return master;
}

static void terminal_nodes(void) {
  int master = new_master();
  int stale[] = {open(ptsname(master), O_PATH), open(ptsname(master), O_RDWR | O_NOCTTY)};
  CHECK(close(reopen(stale[0], O_RDWR)) == 0 && close(master) == 0);
  FAILS(reopen(stale[1], O_RDWR), EIO);
  // Now the number is free, and the next terminal gets it.
  CHECK(close(stale[1]) == 0);
  master = new_master();
  FAILS(reopen(stale[0], O_RDWR), EIO);

  // One who may only write must not come to read it as /dev/tty.
  int writer = open(ptsname(master), O_WRONLY | O_NOCTTY);
  AS_USER(CHECK(setsid() > 0); FAILS(ioctl(writer, TIOCSCTTY, 0), EPERM));
}

// Starts a process that takes these ids and waits.
static pid_t start(uid_t real, uid_t effective, uid_t saved, gid_t group, int dumpable) {
  int ready[2];
  CHECK(pipe(ready) == 0);
  pid_t child = CHILD({
    CHECK(setgid(group) == 0 && setresuid(real, effective, saved) == 0 && prctl(PR_GET_DUMPABLE) != 1);
    CHECK(prctl(PR_SET_DUMPABLE, dumpable) == 0 && write(ready[1], "x", 1) == 1);
    alarm(60);
    pause();
  });
  CHECK(close(ready[1]) == 0 && read(ready[0], &(char){0}, 1) == 1);
  return child;
}

// The letters of what the caller may do to the process: limit, renice, pin, set the policy, and see its directory.
static const char *reach(pid_t target) {
  static char letters[8];
  char path[64], *end = letters;
  cpu_set_t cpus;
  CHECK(sched_getaffinity(target, sizeof cpus, &cpus) == 0);
  sprintf(path, "/proc/%d/cwd", target);
  *end = 'l', end += prlimit(target, RLIMIT_CORE, &(struct rlimit){0, 0}, NULL) == 0;
  *end = 'n', end += setpriority(PRIO_PROCESS, target, 19) == 0;
  *end = 'a', end += sched_setaffinity(target, sizeof cpus, &cpus) == 0;
  *end = 's', end += syscall(SYS_sched_setscheduler, target, SCHED_OTHER, &(int){0}) == 0;
  *end = 'd', end += readlink(path, path, sizeof path) > 0;
  *end = 0;
  return letters;
}

static void processes(void) {
  const struct {
    pid_t target;
    const char *reach;
  } cases[] = {
      {start(USER, USER, USER, USER, 1), "lnasd"},
      {start(USER, USER, USER, USER, 0), "lnas"},
      {start(USER, USER, USER, 7, 1), "nas"},
      {start(7, USER, 7, USER, 1), "nas"},
      {start(0, USER, 0, USER, 1), ""},
      {start(USER, USER, 0, USER, 1), ""},
      {start(7, 7, 7, USER, 1), ""},
  };
  for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
    AS_USER(const char *found = reach(cases[i].target);
            CHECK(strcmp(found, cases[i].reach) == 0 || !fprintf(stderr, "case %zu: %s\n", i, found)));
    CHECK(kill(cases[i].target, SIGKILL) == 0 && end_of(cases[i].target) == -SIGKILL);
  }
}

static void owners(void) {
  pid_t root = getpid();
  AS_USER({
    int p[2];
    CHECK(pipe(p) == 0 && fcntl(p[0], F_SETOWN, root) == 0 && fcntl(p[0], F_SETSIG, SIGKILL) == 0);
    CHECK(fcntl(p[0], F_SETFL, O_ASYNC) == 0 && write(p[1], "x", 1) == 1);
  });
}

int main(void) {
  CHECK(IN_CHILD(pipes()) == 0);
  CHECK(IN_CHILD(terminal_nodes()) == 0);
  CHECK(IN_CHILD(processes()) == 0);
  CHECK(IN_CHILD(owners()) == 0);
}
