// Jumps, calls, returns, returns from the gate and signal handlers reach a label in the SIP's own code, or kill it.
#include "harness.h"

#define FILE_LABEL 0x4C43434F1B841F0F

static void return_from_gate(uint64_t address) { raw_gate(address, SYS_getpid, 0, 0, 0); }

static void install_and_raise(uint64_t handler, uint64_t restorer) {
  const uint64_t has_restorer = 0x04000000, action[] = {handler, has_restorer, restorer, 0};
  CHECK(syscall(SYS_rt_sigaction, SIGUSR1, action, NULL, 8) == 0);
  kill(getpid(), SIGUSR1);
  _exit(2);
}

static void just_return(int signal) {}
static void enter_as_handler(uint64_t address) { install_and_raise(address ? address : 2, (uint64_t)landing); }
static void enter_as_restorer(uint64_t address) { install_and_raise((uint64_t)just_return, address); }

static const struct transfer {
  void (*go)(uint64_t);
  bool is_guard;
} transfers[] = {{raw_jump, true},          {raw_call, true},          {raw_return, true},
                 {enter_as_restorer, true}, {return_from_gate, false}, {enter_as_handler, false}};

// This domain's very label, followed by code, in memory that the SIP can write.
static uint64_t inject(void *memory) {
  uint64_t label = own_label();
  memcpy(memory, &label, 8);
  memcpy((char *)memory + 8, "\x0f\x0b", 2); // ud2, for SIGILL
  return (uint64_t)memory;
}

static uint64_t parents_label;
static void has_another_label(uint64_t unused) { CHECK(own_label() != parents_label); }

static void check_labels(void) {
  parents_label = own_label();
  CHECK((uint32_t)parents_label == (uint32_t)FILE_LABEL && parents_label != FILE_LABEL);
  bequeath(&parents_label, sizeof parents_label);
  CHECK(run_child(has_another_label, 0) == 0);
}

int main(void) {
  start_victims();
  check_labels();
  char stack[64], *heap = malloc(64);
  static char data[64];
  const uint64_t label = (uint64_t)landing;
  const uint64_t refused[] = {(uint64_t)escape,
                              (uint64_t)unguarded_load,
                              label - 1,
                              label + 1,
                              label + 8,
                              own.code_end - 8,
                              own.code - 8,
                              in_victim(0, landing),
                              inject(stack),
                              inject(heap),
                              inject(data),
                              gate_address(),
                              0};

  for (const struct transfer *transfer = transfers; transfer < transfers + COUNT(transfers); transfer++) {
    CHECK_CASE(attempt(transfer->go, label) == 0, "transfer %td", transfer - transfers);
    for (size_t i = 0; i < COUNT(refused); i++)
      if (transfer->is_guard)
        check_out_of_bounds(transfer->go, refused[i]);
      else
        CHECK_CASE(attempt(transfer->go, refused[i]) == FAULTED, "transfer %td to %#lx", transfer - transfers,
                   refused[i]);
  }
  check_victims();
}
