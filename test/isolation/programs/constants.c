// A window keeps a program's constants for its next SIP. So no SIP may change one, not even in the moment in which the
// LibOS loads it again for a parent that has been killed during vfork.
#include "harness.h"

#include <sched.h>
#include <setjmp.h>

static const char table[65536] __attribute__((aligned(4096))) = {[100] = 'A'};
static volatile char *volatile constant = (char *)table + 100;
static char stack[65536];
static sigjmp_buf back;
static int report[2];
static long delay;

static void refused(int signal, siginfo_t *info, void *context) { siglongjmp(back, 1); }

static int store_meanwhile(void *unused) {
  usleep(300);
  kill(getppid(), SIGKILL);
  for (volatile long count = 0; count < delay; count++)
    ;
  if (!sigsetjmp(back, 1))
    *constant = 'B';
  usleep(500);
  _exit(write(report[1], &(char){*constant}, 1) != 1);
}

static void get_killed(uint64_t unused) {
  handle(SIGSEGV, refused, 0);
  for (size_t at = 0; at < sizeof table; at += PAGE)
    raw_load((uint64_t)table + at);
  CHECK(madvise((void *)table, sizeof table, MADV_DONTNEED) == 0 && syscall(SYS_set_robust_list, table, 24) == 0);
  clone(store_meanwhile, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL);
}

int main(void) {
  CHECK(pipe(report) == 0);
  long deadline = milliseconds_on(CLOCK_MONOTONIC) + 10000;
  for (int round = 0; milliseconds_on(CLOCK_MONOTONIC) < deadline; round++) {
    char seen;
    delay = rand() % (20000L << round % 8);
    CHECK(run_child(get_killed, 0) == -SIGKILL && read(report[0], &seen, 1) == 1 && seen == 'A');
    while (wait(NULL) > 0)
      ;
  }
}
