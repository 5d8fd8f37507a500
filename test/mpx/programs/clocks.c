// Time works on a CPU whose enclaves have no time-stamp counter.
#include "../../support/check.h"

#include <sys/time.h>
#include <x86intrin.h>

static volatile sig_atomic_t alarms;

static void count_alarm(int signal) { alarms++; }

static long nanoseconds(void) {
  struct timespec now;
  CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
  return now.tv_sec * 1000000000 + now.tv_nsec;
}

int main(void) {
  // It is finer than the timer's tick.
  for (long i = 0, last = nanoseconds(), now; i < 100; i++, last = now)
    CHECK((now = nanoseconds()) > last);

  long start = nanoseconds();
  unsigned long ticks = __rdtsc();
  CHECK(usleep(20000) == 0 && nanoseconds() - start >= 20000000 && __rdtsc() > ticks);

  // A timer interrupts a thread that makes no call, and that thread is charged for its time.
  long used = milliseconds_on(CLOCK_PROCESS_CPUTIME_ID);
  signal(SIGALRM, count_alarm);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL) == 0);
  while (alarms < 5)
    continue;
  while (milliseconds_on(CLOCK_PROCESS_CPUTIME_ID) == used)
    continue;
}
