// The part of harness.h that is for window guards.
#pragma once

#define WINDOW_SIZE (1ul << 32)
#define RUNTIME_PAGE 0x10000ul
#define PROGRAM_START 0x20000ul
#define CODE_END 0x60000000ul
#define SYS_map_object 0x4004
#define STACK_TOP 0xFFFF0000ul
#define DOMAIN_END WINDOW_SIZE
#define FIXED_PAGE RUNTIME_PAGE
#define SLOWDOWN 1
// Two free MiB.
#define SCRATCH 0x50000000ul

extern const char booby_trapped_landing[], etext[];
void raw_gate_on_stack(uint64_t stack_pointer);
uint64_t raw_thread_pointer(void);
uint64_t raw_instruction_pointer(void);

static inline uint64_t window_base(void) { return raw_load(RUNTIME_PAGE); }
static inline uint64_t gate_address(void) { return raw_load(RUNTIME_PAGE + 16); }
// No pointer, though a careless LibOS could take it for this one.
static inline uint64_t alias_of(const volatile void *pointer) { return window_base() + (uint64_t)pointer; }
