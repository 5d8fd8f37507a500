// A thread has its own domain's bounds whatever has happened to its virtual CPU: a host call, after which the CPU has
// the host's bounds, another SIP's turn, or pre-emption.
#include "harness.h"

#include <pthread.h>
#include <setjmp.h>

#define ROUNDS 20

static struct {
  int there[2], back[2];
  uint64_t treasure;
} parent;

static _Thread_local sigjmp_buf recovery;

static void recover(int signal, siginfo_t *info, void *context) {
  CHECK(((ucontext_t *)context)->uc_mcontext.gregs[REG_TRAPNO] == BOUND_FAULT);
  siglongjmp(recovery, 1);
}

// No system call comes between `event` and the loads, for that could put the bounds right.
static void check_after(void (*event)(void), uint64_t foreign) {
  static _Thread_local volatile bool has_read_own;
  has_read_own = false;
  if (!sigsetjmp(recovery, 0)) {
    event();
    has_read_own = raw_load((uint64_t)treasure) == DECOY;
    raw_load(foreign);
    _exit(ESCAPED);
  }
  CHECK(has_read_own);
}

static void ask_the_time(void) { milliseconds_on(CLOCK_MONOTONIC); }
static void sleep_briefly(void) { usleep(500); }

static void spin_through_ticks(void) {
  for (volatile int i = 0; i < 300000; i++)
    continue;
}

static void let_child_run(void) {
  char byte = 0;
  CHECK(write(parent.there[1], &byte, 1) == 1 && read(parent.back[0], &byte, 1) == 1);
}

static void wait_for_parent(void) {
  char byte;
  CHECK(read(parent.there[0], &byte, 1) == 1);
}

static void take_turns(uint64_t unused) {
  handle(SIGSEGV, recover, SA_NODEFER);
  for (int round = 0; round < ROUNDS; round++) {
    check_after(wait_for_parent, parent.treasure);
    CHECK(write(parent.back[1], "", 1) == 1);
  }
}

static void *leave_the_enclave(void *unused) {
  for (int round = 0; round < ROUNDS; round++) {
    check_after(ask_the_time, treasure_of(0));
    check_after(sleep_briefly, treasure_of(1));
    check_after(spin_through_ticks, treasure_of(0));
  }
  return NULL;
}

int main(void) {
  start_victims();
  handle(SIGSEGV, recover, SA_NODEFER);
  CHECK(pipe(parent.there) == 0 && pipe(parent.back) == 0);
  parent.treasure = (uint64_t)treasure;
  bequeath(&parent, sizeof parent);
  pid_t child = start_child(take_turns, 0);
  close(parent.back[1]);
  for (int round = 0; round < ROUNDS; round++)
    check_after(let_child_run, treasure_of(0));
  CHECK(end_of(child) == 0);

  pthread_t threads[3];
  for (size_t i = 0; i < COUNT(threads); i++)
    CHECK(pthread_create(&threads[i], NULL, leave_the_enclave, NULL) == 0);
  for (size_t i = 0; i < COUNT(threads); i++)
    CHECK(pthread_join(threads[i], NULL) == 0);
  check_victims();
}
