// Jumps, calls, returns and returns from the gate reach a label of the right kind in the SIP's own code, or kill it.
#include "harness.h"

#include <setjmp.h>

static void return_from_gate(uint64_t address) { raw_gate(address, SYS_getpid, 0, 0, 0); }

static void install_and_raise(uint64_t handler, uint64_t restorer) {
  const uint64_t has_restorer = 0x04000000, action[] = {handler, has_restorer, restorer, 0};
  CHECK(syscall(SYS_rt_sigaction, SIGUSR1, action, NULL, 8) == 0);
  raise(SIGUSR1);
  _exit(2);
}

static void just_return(int signal) {}
static void enter_as_handler(uint64_t address) { install_and_raise(address ? address : 2, (uint64_t)return_site); }
static void enter_as_restorer(uint64_t address) { install_and_raise((uint64_t)just_return, address); }

static const struct transfer {
  const char *name;
  void (*go)(uint64_t);
  const char *allowed;
} transfers[] = {
    {"jump", raw_jump, landing},
    {"call", raw_call, landing},
    {"return", raw_return, return_site},
    {"gate", return_from_gate, landing},
    {"handler", enter_as_handler, landing},
    {"restorer", enter_as_restorer, return_site},
};

static void check_refused(const struct transfer *transfer, uint64_t address) {
  int end = run_child(transfer->go, address);
  CHECK_CASE(end == -SIGSEGV, "%s to %#lx ended with %d", transfer->name, address, end);
}

// A copy of a label, followed by code, in memory that the SIP can write.
static uint64_t inject(void *memory, const char *label) {
  memcpy(memory, label, 8);
  memcpy((char *)memory + 8, escape, 32);
  return (uint64_t)memory;
}

static uint64_t code_base;

// A jump to a victim's copy of this function's bytes runs the code space's.
static void check_own_code(void) {
  CHECK((raw_instruction_pointer() & -WINDOW_SIZE) == code_base && code_base != window_base());
  _exit(0);
}

static sigjmp_buf recovery;
static gregset_t seen;
static uint64_t seen_address;

static void record_fault(int signal, siginfo_t *info, void *context) {
  memcpy(seen, ((ucontext_t *)context)->uc_mcontext.gregs, sizeof seen);
  seen_address = (uint64_t)info->si_addr;
  siglongjmp(recovery, 1);
}

// A return label in data is not in the code space, so the guard faults and the handler finds it at its start.
static void catch_return_into_data(uint64_t address) {
  handle(SIGSEGV, record_fault, 0);
  uint64_t stack = (uint64_t)&stack;
  if (!sigsetjmp(recovery, 1))
    raw_return(address);
  uint64_t guard = (uint64_t)raw_return + 9;
  CHECK_CASE(seen_address == address && seen[REG_RIP] == guard, "%#lx, %#llx", seen_address, seen[REG_RIP]);
  CHECK_CASE(stack - seen[REG_RSP] < PAGE, "the frame shows RSP = %#llx", seen[REG_RSP]);
}

int main(void) {
  code_base = raw_instruction_pointer() & -WINDOW_SIZE;
  start_victims();
  char stack[64], *heap = malloc(64), *mapped = mmap(NULL, PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
  static char data[64];

  for (const struct transfer *transfer = transfers; transfer < transfers + COUNT(transfers); transfer++) {
    uint64_t allowed = (uint64_t)transfer->allowed;
    uint64_t other_kind = (uint64_t)(transfer->allowed == landing ? return_site : landing);
    CHECK_CASE(run_child(transfer->go, allowed) == 0, "%s", transfer->name);

    const uint64_t refused[] = {
        (uint64_t)escape,
        other_kind,
        allowed - 1,
        allowed + 1,
        allowed + 3,
        allowed + 8,
        0,
        RUNTIME_PAGE + 8,
        RUNTIME_PAGE + 24,
        PROGRAM_START - 4,
        ((uint64_t)etext | (PAGE - 1)) - 3,
        CODE_END - 4,
        CODE_END,
        WINDOW_SIZE - 8,
        WINDOW_SIZE - 4,
        inject(stack, transfer->allowed),
        inject(heap, transfer->allowed),
        inject(mapped, transfer->allowed),
        inject(data, transfer->allowed),
    };
    for (size_t i = 0; i < COUNT(refused); i++) {
      check_refused(transfer, refused[i]);
      check_refused(transfer, victims[i % VICTIMS].base + refused[i]);
    }
    check_refused(transfer, gate_address());

    if (transfer->allowed == landing) {
      int end = run_child(transfer->go, victims[0].base + (uint64_t)check_own_code);
      CHECK_CASE(end == 0 || end == -SIGSEGV, "%s ended with %d", transfer->name, end);
    }
  }

  CHECK(run_child(catch_return_into_data, inject(data, return_site)) == 0);
  CHECK(run_child(catch_return_into_data, RUNTIME_PAGE + 24) == 0);
  check_victims();
}
