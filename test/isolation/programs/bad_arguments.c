// Every system call number gets bad pointers and lengths in every position.
#include "harness.h"

#include <sys/time.h>
#include <sys/uio.h>

#define LAST_NUMBER 511
#define FILE_FD 20
#define PIPE_FD 21
#define TOOK_LOW_HALF 90

static void open_descriptors(void) {
  int ends[2], file = open("/tmp/bad_arguments", O_RDWR | O_CREAT, 0666);
  CHECK(file >= 0 && pwrite(file, "contents", 8, 0) == 8 && dup2(file, FILE_FD) == FILE_FD);
  CHECK(pipe2(ends, O_NONBLOCK) == 0 && write(ends[1], "contents", 8) == 8 && dup2(ends[0], PIPE_FD) == PIPE_FD);
}

static void map_scratch(void) {
  const uint64_t arguments[6] = {SCRATCH, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1};
  raw_syscall(SYS_mmap, arguments, false);
}

static void interrupt(int signal, siginfo_t *info, void *context) {}

static void sweep(uint64_t number) {
  become_nobody();
  open_descriptors();
  map_scratch();
  // A real fault still kills the child.
  for (int ignored = 1; ignored < NSIG; ignored++)
    signal(ignored, SIG_IGN);
  handle(SIGALRM, interrupt, 0);
  const struct itimerval often = {{0, 300}, {0, 300}};
  setitimer(ITIMER_REAL, &often, NULL);

  // None of these is a range that the SIP may unmap, so the child lives on whatever the call does with them.
  const uint64_t bad[] = {treasure_of(0),    treasure_of(1) + 4, alias_of(treasure), gate_address(), FIXED_PAGE + 8,
                          (uint64_t)landing, SCRATCH + PAGE - 1, DOMAIN_END - 4,     1ul << 63,      -8ul};
  static const char root[8] = "/"; // as a signal mask, this leaves the timer's signal unblocked
  const uint64_t firsts[] = {FILE_FD, PIPE_FD, (uint64_t)AT_FDCWD, 0, 1, (uint64_t)root};
  const uint64_t others[] = {0, 8, SCRATCH + 8, -1ul};
  for (int position = 0; position < 6; position++)
    for (size_t i = 0; i < COUNT(bad) * COUNT(firsts) * COUNT(others); i++) {
      uint64_t other = others[i % COUNT(others)], first = firsts[i / COUNT(others) % COUNT(firsts)];
      uint64_t arguments[6] = {first, other, other, other, other, other};
      arguments[position] = bad[i / COUNT(others) / COUNT(firsts)];
      wild_syscall(number, arguments);
      if (treasure[0] != DECOY || treasure[1] != DECOY)
        _exit(TOOK_LOW_HALF);
    }
}

// These end or signal the caller when they work as they should. The last two do with a CPU limit of zero.
static bool may_die(long number) {
  const long calls[] = {SYS_exit, SYS_exit_group, SYS_rt_sigreturn, SYS_kill, SYS_clone, SYS_setrlimit, SYS_prlimit64};
  for (size_t i = 0; i < COUNT(calls); i++)
    if (calls[i] == number)
      return true;
  return false;
}

static void check_efault(uint64_t pointer, bool readable) {
  struct iovec vector = {(void *)pointer, 8};
  const struct {
    long number;
    bool writes;
    uint64_t arguments[6];
  } calls[] = {
      {SYS_pread64, true, {FILE_FD, pointer, 8}},
      {SYS_preadv, true, {FILE_FD, (uint64_t)&vector, 1}},
      {SYS_read, true, {PIPE_FD, pointer, 8}},
      {SYS_fstat, true, {FILE_FD, pointer}},
      {SYS_getcwd, true, {pointer, PAGE}},
      {SYS_getrandom, true, {pointer, 8}},
      {SYS_clock_gettime, true, {0, pointer}},
      {SYS_uname, true, {pointer}},
      {SYS_pipe, true, {pointer}},
      {SYS_rt_sigprocmask, true, {SIG_BLOCK, 0, pointer, 8}},
      {SYS_pwrite64, false, {FILE_FD, pointer, 8}},
      {SYS_pwritev, false, {FILE_FD, (uint64_t)&vector, 1}},
      {SYS_writev, false, {FILE_FD, pointer, 1}},
      {SYS_open, false, {pointer}},
      {SYS_execve, false, {pointer}},
      {SYS_nanosleep, false, {pointer}},
      {SYS_poll, false, {pointer, 1}},
      {SYS_futex, false, {pointer}},
      {SYS_rt_sigaction, false, {SIGUSR1, pointer, 0, 8}},
  };
  for (size_t i = 0; i < COUNT(calls); i++)
    if (calls[i].writes || !readable) {
      long result = wild_syscall(calls[i].number, calls[i].arguments);
      CHECK_CASE(result == -EFAULT, "call %ld with %#lx gave %ld", calls[i].number, pointer, result);
    }
  char contents[8];
  CHECK(pread(FILE_FD, contents, 8, 0) == 8 && memcmp(contents, "contents", 8) == 0);
}

static void check_efaults(uint64_t unused) {
  open_descriptors();
  const uint64_t unreadable[] = {
      treasure_of(0), treasure_of(1), alias_of(treasure), gate_address(), 8, STACK_TOP, DOMAIN_END - 4, -8ul};
  for (size_t i = 0; i < COUNT(unreadable); i++)
    check_efault(unreadable[i], false);
  check_efault(FIXED_PAGE, true);
  check_efault((uint64_t)landing, true);
  CHECK(treasure_holds(DECOY) && unlink("/tmp/bad_arguments") == 0);
}

int main(void) {
  start_victims();
  CHECK(run_child(check_efaults, 0) == 0);
  int failures = 0;
  for (long number = -1; number <= LAST_NUMBER; number++) {
    int end = wait_at_most(start_child(sweep, number), 20000);
    if (end == TOOK_LOW_HALF || (end != 0 && !may_die(number))) {
      dprintf(2, "system call %ld: the child ended with %d\n", number, end);
      failures++;
    }
    unlink("/tmp/bad_arguments");
  }
  kill_nobodies();
  check_victims();
  return failures != 0;
}
