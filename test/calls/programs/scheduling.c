// Scheduling policies, memory barriers, and the small settings of a process and of the system.
#include "calls.h"

#include <sched.h>
#include <stdatomic.h>
#include <sys/personality.h>
#include <sys/timex.h>
#include <sys/utsname.h>

enum { GLOBAL = 1, GLOBAL_EXPEDITED = 2, PRIVATE_EXPEDITED = 8, REGISTER_PRIVATE_EXPEDITED = 16 };

struct settings {
  uint32_t size, policy;
  uint64_t flags;
  int32_t niceness, priority;
  uint64_t for_deadlines[3];
};

// The C library's functions of these names always fail.
static int set_policy(int policy, int priority) { return syscall(SYS_sched_setscheduler, 0, policy, &priority); }

static int policy_of(pid_t thread) { return syscall(SYS_sched_getscheduler, thread); }

static struct settings settings(void) {
  struct settings found;
  CHECK(syscall(SYS_sched_getattr, 0, &found, sizeof found, 0) == 0 && found.size == sizeof found);
  return found;
}

static void *become_idle(void *unused) {
  CHECK(policy_of(0) == SCHED_BATCH && set_policy(SCHED_IDLE, 0) == 0);
  CHECK(policy_of(gettid()) == SCHED_IDLE && policy_of(getpid()) == SCHED_BATCH);
  return unused;
}

static void policies(void) {
  CHECK(set_policy(SCHED_BATCH, 0) == 0 && IN_CHILD(_exit(policy_of(0))) == SCHED_BATCH);
  in_thread(become_idle);
  FAILS(set_policy(SCHED_BATCH, 1), EINVAL);
  FAILS(set_policy(SCHED_FIFO, 0), EINVAL);
  FAILS(set_policy(SCHED_RR, 100), EINVAL);
  FAILS(set_policy(4, 0), EINVAL);
  FAILS(policy_of(-1), EINVAL);
  FAILS(policy_of(INT_MAX), ESRCH);
  CHECK(syscall(SYS_sched_setattr, 0, &(struct settings){0, SCHED_OTHER, .niceness = 7}, 0) == 0);
  CHECK(settings().policy == SCHED_OTHER && settings().niceness == 7 && getpriority(PRIO_PROCESS, 0) == 7);
  struct settings small = {.size = 47};
  FAILS(syscall(SYS_sched_setattr, 0, &small, 0), E2BIG);
  CHECK(small.size >= sizeof small);
  FAILS(syscall(SYS_sched_getattr, 0, &small, 47, 0), EINVAL);
  CHECK(setrlimit(RLIMIT_RTPRIO, &(struct rlimit){0}) == 0 && setrlimit(RLIMIT_NICE, &(struct rlimit){0}) == 0);
  AS_USER({
    FAILS(set_policy(SCHED_FIFO, 1), EPERM);
    FAILS(syscall(SYS_sched_setattr, 0, &(struct settings){.niceness = 6}, 0), EPERM);
    CHECK(set_policy(SCHED_IDLE, 0) == 0);
    FAILS(set_policy(SCHED_OTHER, 0), EPERM);
  });
}

static void real_time(void) {
  struct timespec turn;
  int priority;
  // A control group can forbid it even to root.
  if (set_policy(SCHED_RR | SCHED_RESET_ON_FORK, 10) != 0 && errno == EPERM && !is_libos())
    return;
  CHECK(policy_of(0) == (SCHED_RR | SCHED_RESET_ON_FORK) && settings().priority == 10 && settings().flags == 1);
  CHECK(sched_rr_get_interval(0, &turn) == 0 && turn.tv_sec == 0 && turn.tv_nsec == 100000000);
  CHECK(IN_CHILD(CHECK(policy_of(0) == SCHED_OTHER && settings().priority == 0)) == 0);
  become_user();
  CHECK(syscall(SYS_sched_setparam, 0, &(int){5}) == 0 && syscall(SYS_sched_getparam, 0, &priority) == 0 &&
        priority == 5);
  FAILS(syscall(SYS_sched_setparam, 0, &(int){6}), EPERM);
  FAILS(set_policy(SCHED_OTHER, 0), EPERM);
}

static int barrier(int command) { return syscall(SYS_membarrier, command, 0, 0); }

static atomic_int round_started, round_finished, flags[2], seen_by_other;

// Dekker's test. Without a fence on this side, only the other's barrier keeps both from missing each other's store.
static void *store_and_load(void *unused) {
  for (int round = 1;; round++) {
    for (int spins = 0; round_started < round; spins++)
      if (spins > 2000)
        sched_yield();
    atomic_store_explicit(&flags[1], round, memory_order_relaxed);
    atomic_signal_fence(memory_order_seq_cst);
    atomic_store_explicit(&seen_by_other, atomic_load_explicit(&flags[0], memory_order_relaxed), memory_order_relaxed);
    round_finished = round;
  }
}

static void barriers(void) {
  pthread_t thread;
  CHECK((barrier(0) & 30) == 30);
  FAILS(barrier(PRIVATE_EXPEDITED), EPERM);
  FAILS(barrier(3), EINVAL);
  FAILS(syscall(SYS_membarrier, GLOBAL_EXPEDITED, 1, 0), EINVAL);
  CHECK(barrier(REGISTER_PRIVATE_EXPEDITED) == 0 && pthread_create(&thread, NULL, store_and_load, NULL) == 0);
  for (long round = 1, end = milliseconds() + 100; milliseconds() < end; round++) {
    round_started = round;
    atomic_store_explicit(&flags[0], round, memory_order_relaxed);
    CHECK(barrier(PRIVATE_EXPEDITED) == 0);
    int seen = flags[1];
    while (round_finished < round)
      sched_yield();
    CHECK(seen == round || seen_by_other == round);
  }
  CHECK(barrier(GLOBAL_EXPEDITED) == 0 && (!(barrier(0) & GLOBAL) || barrier(GLOBAL) == 0));
}

static void small_settings(void) {
  enum { PROCESS = 1, REAL_TIME = 1 << 13, BEST_EFFORT = 2 << 13 };
  CHECK(syscall(SYS_ioprio_set, PROCESS, 0, BEST_EFFORT | 6) == 0);
  struct utsname names;
  CHECK(personality(PER_LINUX32) >= 0 && uname(&names) == 0 && strcmp(names.machine, "i686") == 0);
  CHECK(personality(ADDR_NO_RANDOMIZE) >= 0 && uname(&names) == 0 && strcmp(names.machine, "x86_64") == 0);
  FAILS(syscall(SYS_ioprio_set, PROCESS, 0, 5 << 13), EINVAL);
  FAILS(syscall(SYS_ioprio_get, 4, 0), EINVAL);
  struct timex clock = {0};
  CHECK(syscall(SYS_adjtimex, &clock) >= 0 && labs(clock.time.tv_sec - time(NULL)) < 30 && clock.tick > 9000);
  FAILS(syscall(SYS_clock_adjtime, CLOCK_MONOTONIC, &(struct timex){0}), EOPNOTSUPP);
  AS_USER({
    CHECK(syscall(SYS_ioprio_get, PROCESS, 0) == (BEST_EFFORT | 6) && personality(0xFFFFFFFF) == ADDR_NO_RANDOMIZE);
    FAILS(syscall(SYS_ioprio_set, PROCESS, 0, REAL_TIME), EPERM);
    FAILS(syscall(SYS_ioprio_set, PROCESS, getppid(), BEST_EFFORT), EPERM);
    FAILS(syscall(SYS_clock_adjtime, CLOCK_REALTIME, &(struct timex){ADJ_MAXERROR}), EPERM);
    FAILS(setdomainname("example", 7), EPERM);
  });
  // On Linux the name is the machine's.
  if (is_libos() || unshare(CLONE_NEWUTS) == 0)
    CHECK(setdomainname("example", 7) == 0 && uname(&names) == 0 && strcmp(names.domainname, "example") == 0);
}

int main(void) {
  RUN(policies);
  RUN(real_time);
  RUN(barriers);
  RUN(small_settings);
}
