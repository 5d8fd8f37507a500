// One process or user cannot take the last threads, terminals, CPU time or memory from the others.
#include "../../support/check.h"

#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <sys/timerfd.h>
#include <sys/uio.h>

#define MIB (1 << 20)
enum { NOBODY = 65534 };

static int reached[2];

static void announce(void) { CHECK(write(reached[1], "x", 1) == 1); }

static void await_announcement(void) { CHECK(read(reached[0], &(char){0}, 1) == 1); }

static void *rest(void *unused) {
  for (;;)
    pause();
}

// Runs `hog` in a child of this user, until that announces itself or returns.
static pid_t start(void (*hog)(void), uid_t user) {
  pid_t child = CHILD({
    CHECK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){1 << 20, 1 << 20}) == 0 && setuid(user) == 0);
    hog();
    announce();
    rest(NULL);
  });
  await_announcement();
  return child;
}

static void take_threads(void) {
  for (pthread_t thread; pthread_create(&thread, NULL, rest, NULL) == 0;)
    ;
}

static void take_zombies(void) {
  for (pid_t child; (child = fork()) >= 0;)
    if (child == 0)
      _exit(0);
  CHECK(errno == EAGAIN);
}

// Each process has a single child.
static void take_chain(void) {
  pid_t child;
  while ((child = fork()) == 0)
    ;
  if (child > 0)
    rest(NULL);
  CHECK(errno == EAGAIN);
}

static void slots(void (*hog)(void), uid_t user) {
  pthread_t thread;
  start(hog, user);
  CHECK(IN_CHILD(_exit(7)) == 7 && pthread_create(&thread, NULL, rest, NULL) == 0);
}

static void take_windows(void) {
  for (pid_t child; (child = fork()) >= 0;)
    if (child == 0)
      rest(NULL);
  CHECK(errno == ENOMEM);
}

static void take_terminals(void) {
  while (open("/dev/ptmx", O_RDWR) >= 0)
    ;
  CHECK(errno == ENOSPC);
}

static void take_watchers(void) {
  while (inotify_init() >= 0)
    ;
  CHECK(errno == EMFILE);
}

// Firing each of these every time that it is due would take many CPUs.
static void start_timers(void) {
  const struct itimerspec always = {{0, 1}, {0, 1}};
  struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGRTMIN};
  sigset_t all;
  CHECK(sigfillset(&all) == 0 && sigprocmask(SIG_BLOCK, &all, NULL) == 0);
  for (int i = 0; i < 16000; i++) {
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0 && timer_settime(timer, 0, &always, NULL) == 0);
    for (int j = 0; j < 4; j++)
      CHECK(timerfd_settime(timerfd_create(CLOCK_MONOTONIC, 0), 0, &always, NULL) == 0);
  }
}

static void sync_for_ever(void) {
  int file = creat("synced", 0600);
  announce();
  while (pwrite(file, "x", 1, 0) == 1 && fsync(file) == 0)
    ;
  CHECK(!"a write failed");
}

static void work_beside(void (*hog)(void)) {
  start(hog, 0);
  int file = creat("own", 0600);
  for (int round = 0; round < 20; round++)
    CHECK(usleep(1000) == 0 && write(file, "x", 1) == 1);
}

// Each of these calls moves 2 GiB, or would.
static void make_long_call(const char *call, int output) {
  static char buffer[2 * MIB];
  struct iovec pieces[1024];
  for (int i = 0; i < 1024; i++)
    pieces[i] = (struct iovec){buffer, sizeof buffer};
  int file = open("/tmp/sparse", O_RDWR | O_CREAT, 0600), ends[2];
  CHECK(ftruncate(file, 2048l * MIB) == 0 && pipe(ends) == 0 && fcntl(ends[1], F_SETPIPE_SZ, 1024 * MIB) > 0);
  announce();
  if (strcmp(call, "zero") == 0)
    readv(open("/dev/zero", O_RDONLY), pieces, 1024);
  else if (strcmp(call, "read") == 0)
    readv(file, pieces, 1024);
  else if (strcmp(call, "write") == 0)
    writev(output, pieces, 1024);
  else if (strcmp(call, "pipe") == 0)
    fcntl(ends[1], F_SETFL, O_NONBLOCK), writev(ends[1], pieces, 1024);
  else if (strcmp(call, "sendfile") == 0)
    sendfile(open("/dev/null", O_WRONLY), file, NULL, 2048l * MIB);
  else if (strcmp(call, "copy") == 0)
    copy_file_range(file, NULL, output, NULL, 2048l * MIB, 0);
  else if (strcmp(call, "allocate") == 0)
    fallocate(output, 0, 0, 2048l * MIB);
  announce();
}

// With one virtual CPU, a sleeper can wake and kill the caller only if the call gives way.
static void long_call(const char *call) {
  int output = creat("output", 0600);
  pid_t child = CHILD(make_long_call(call, output));
  await_announcement();
  CHECK(usleep(1000) == 0 && kill(child, SIGKILL) == 0 && end_of(child) == -SIGKILL);
  CHECK(poll(&(struct pollfd){reached[0], POLLIN}, 1, 0) == 0);
  // Nor has the call run to its end after the kill.
  struct stat status;
  CHECK(fstat(output, &status) == 0 && status.st_blocks * 512 < 1024 * MIB);
}

static void touch(size_t size) {
  char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  memset(memory, 1, size);
}

// The server is the largest process, but the crowd has taken the memory.
static void swarm(void) {
  int go[2];
  CHECK(pipe(go) == 0);
  for (int i = 0; i < 20; i++)
    CHILD(CHECK(setuid(NOBODY) == 0 && close(go[1]) == 0); read(go[0], &(char){0}, 1); touch(4 * MIB); rest(NULL));
  touch(8 * MIB);
  int status;
  CHECK(close(go[1]) == 0 && wait(&status) > 0 && WTERMSIG(status) == SIGKILL);
  touch(4 * MIB);
}

static void adjust(const char *score) {
  CHECK(write(open("/proc/self/oom_score_adj", O_WRONLY), score, strlen(score)) > 0);
}

// An adjustment decides among one user's processes, but never makes another user's pay for a hog.
static void adjusted(void) {
  pid_t stranger = CHILD(adjust("1000"); CHECK(setuid(NOBODY) == 0); announce(); rest(NULL));
  pid_t volunteer = CHILD(adjust("1000"); announce(); rest(NULL));
  await_announcement();
  await_announcement();
  CHECK(IN_CHILD(for (;;) touch(4 * MIB)) == -SIGKILL && end_of(volunteer) == -SIGKILL);
  CHECK(kill(stranger, SIGTERM) == 0 && end_of(stranger) == -SIGTERM);
}

static int nothing(void *unused) { return 0; }

// Starts processes until the next one gets this id.
static void wrap_ids_to(pid_t id) {
  static char stack[16384] __attribute__((aligned(16)));
  for (pid_t last = 0; last != id - 1; end_of(last))
    CHECK((last = clone(nothing, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL)) > 0);
}

// A terminal's foreground, a file's owners and an open file of /proc all name a job that has ended. A later one gets
// its id.
static void stale_ids(void) {
  int master = posix_openpt(O_RDWR | O_NOCTTY), ends[2][2];
  char path[32];
  CHECK(setsid() > 0 && unlockpt(master) == 0 && IN_CHILD() == 0);
  int terminal = open(ptsname(master), O_RDWR);
  pid_t job = CHILD(rest(NULL));
  CHECK(setpgid(job, job) == 0 && tcsetpgrp(terminal, job) == 0);
  for (int i = 0; i < 2; i++)
    CHECK(pipe(ends[i]) == 0 && fcntl(ends[i][0], F_SETOWN, i ? job : -job) == 0 &&
          fcntl(ends[i][0], F_SETFL, O_ASYNC) == 0);
  sprintf(path, "/proc/%d/stat", job);
  int status = open(path, O_RDONLY);
  CHECK(kill(job, SIGKILL) == 0 && end_of(job) == -SIGKILL);

  wrap_ids_to(job);
  CHECK(CHILD(rest(NULL)) == job && setpgid(job, job) == 0);
  CHECK(ioctl(master, TIOCSIG, SIGINT) == 0 && write(ends[0][1], "x", 1) == 1 && write(ends[1][1], "x", 1) == 1);
  FAILS(read(status, path, sizeof path), ESRCH);
  CHECK(kill(job, SIGKILL) == 0 && end_of(job) == -SIGKILL);
}

int main(int count, char **arguments) {
  const char *test = arguments[1];
  uid_t user = count > 2 ? atoi(arguments[2]) : NOBODY;
  CHECK(pipe(reached) == 0);
  if (strcmp(test, "threads") == 0)
    slots(take_threads, user);
  else if (strcmp(test, "zombies") == 0)
    slots(take_zombies, user);
  else if (strcmp(test, "adjusted") == 0)
    adjusted();
  else if (strcmp(test, "chain") == 0)
    slots(take_chain, user);
  else if (strcmp(test, "windows") == 0)
    slots(take_windows, user);
  else if (strcmp(test, "terminals") == 0)
    CHECK(start(take_terminals, user) && open("/dev/ptmx", O_RDWR) >= 0);
  else if (strcmp(test, "watchers") == 0)
    CHECK(start(take_watchers, user) && inotify_init() >= 0);
  else if (strcmp(test, "timers") == 0)
    work_beside(start_timers);
  else if (strcmp(test, "syncs") == 0)
    work_beside(sync_for_ever);
  else if (strcmp(test, "long") == 0)
    long_call(arguments[2]);
  else if (strcmp(test, "swarm") == 0)
    swarm();
  else if (strcmp(test, "stale-ids") == 0)
    CHECK(IN_CHILD(stale_ids()) == 0);
  else
    return 2;
}
