// A thread is stopped in a guard whose end is on a page that is not loaded yet. No handler finds it inside the guard.
//
//     guards fault     the guard's own load faults, before the thread has come to the missing page
//     guards timer     a signal arrives while the missing page is loaded; it prints an "s" for each that did
#include "harness.h"

#include <sys/time.h>

#define CHUNK 16384
#define NO_CODE 0x50000000

extern const struct straddling {
  uint64_t entry, start, end, is_return;
} cases[];

static const struct straddling *current;

static uint64_t allowed(void) { return (uint64_t)(current->is_return ? return_site : landing); }

static void on_signal(int signal, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  uint64_t rip = registers[REG_RIP];
  CHECK_CASE(rip <= current->start || rip >= current->end, "RIP is %#lx, and the guard starts at %#lx", rip,
             current->start);
  if (signal == SIGALRM) {
    if (rip == current->start)
      CHECK(write(1, "s", 1) == 1);
    return;
  }
  CHECK(rip == current->start && (uint64_t)info->si_addr == NO_CODE);
  // Inside the guard, this would be taken for an address that has been checked.
  registers[REG_R11] = window_base() + (uint64_t)(current->is_return ? escape : landing);
  if (current->is_return)
    *(uint64_t *)registers[REG_RSP] = allowed();
}

static void with_fault(uint64_t unused) {
  handle(SIGSEGV, on_signal, 0);
  ((void (*)(uint64_t))current->entry)(NO_CODE);
  _exit(2);
}

static void with_timer(uint64_t unused) {
  handle(SIGALRM, on_signal, 0);
  // A jump to the entry would load its chunk, and the signal would come too early.
  CHECK(run_child(raw_jump, current->entry - 1) == -SIGSEGV);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 5}}, NULL) == 0);
  ((void (*)(uint64_t))current->entry)(allowed());
  _exit(2);
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  for (current = cases; current->entry; current++) {
    CHECK(current->start / CHUNK + 1 == (current->end - 1) / CHUNK);
    int end = run_child(strcmp(arguments[1], "fault") == 0 ? with_fault : with_timer, 0);
    CHECK_CASE(end == 0, "case %td ended with %d", current - cases, end);
  }
}
