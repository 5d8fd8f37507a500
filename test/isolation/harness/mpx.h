// The part of harness.h that is for MPX guards.
#pragma once

#define MARGIN (1ul << 20)
#define BOUND_FAULT 5
#define PAGE_FAULT 14
// How many times longer things take under QEMU.
#define SLOWDOWN 20

// This SIP's code pages and data region. A victim's `base` is the start of its data region.
extern struct domain {
  uint64_t code, code_end, data, data_end;
} own;

#define STACK_TOP own.data_end
#define DOMAIN_END (own.data_end + MARGIN)
#define FIXED_PAGE own.code
// Two free MiB.
#define SCRATCH ((uint64_t)scratch)
extern char scratch[];

// Runs `body` in a child that shares this domain, and gives how that ended. A SIGSEGV for which the child has a stack
// is noted in `fault`, and ends it with FAULTED.
#define FAULTED (-SIGSEGV)
int attempt(void (*body)(uint64_t), uint64_t argument);
extern volatile struct fault {
  uint64_t address, vector;
  int code;
} fault;
// Fails unless a bound check stops the attempt at `address`.
void check_out_of_bounds(void (*body)(uint64_t), uint64_t address);

uint64_t own_label(void);
// Guards `address`, and loads from as far beyond it as the verifier allows.
uint64_t raw_load_ahead(uint64_t address);
uint64_t raw_load_behind(uint64_t address);
// Guards `address`, divides by `divisor`, and loads from the address with no further guard.
extern volatile uint32_t divisor;
uint64_t raw_load_after_dividing(uint64_t address);
extern const char unguarded_load[];
// Guards `address` once, and loads from it until `stop_looping` is set or it finds SECRET, which exits with ESCAPED.
extern volatile int stop_looping;
void loop_over_unguarded_loads(uint64_t address);
extern const char loop_start[], loop_end[];
// A label that exits with ESCAPED if the word at RSP is SECRET, and otherwise with 0.
extern const char popping_landing[];
// Starts a thread with this stack pointer, at popping_landing's code, and waits for ever.
void raw_clone_on_stack(uint64_t stack_pointer);

// Somewhere in the LibOS, whose pages are the enclave's first.
static inline uint64_t gate_address(void) {
  const uint64_t enclave_size = 256 << 20;
  return (own.code & -enclave_size) + 0x40000;
}

// No pointer, though a careless LibOS could take it for this one.
static inline uint64_t alias_of(const volatile void *pointer) { return (uint64_t)pointer ^ 1ul << 40; }
