// The runtime of translated programs. It is the interpreter of each, and is as untrusted as they are.
//
// It has no C library and no relocations. It uses no vector register and little stack, since it runs in the middle of
// the guest's system calls, on stacks as small as a goroutine's.

#pragma once

#include "layout.h"

#include <asm/unistd.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

enum { PAGE = 4096, MAP_TRANSLATION = 0x4005 };

static inline long call6(long number, long a, long b, long c, long d, long e, long f) {
  register long r10 __asm__("r10") = d, r8 __asm__("r8") = e, r9 __asm__("r9") = f;
  __asm__ volatile("syscall"
                   : "+a"(number)
                   : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                   : "rcx", "r11", "memory");
  return number;
}

static inline long call3(long number, long a, long b, long c) { return call6(number, a, b, c, 0, 0, 0); }

static inline uintptr_t bias_of(const struct descriptor *object) { return (uintptr_t)object - object->self; }

// entry.S
extern const char jump_miss[], return_miss[], system_call[], signal_entry[], wild_jump[];

// objects.c
const struct descriptor *add_object(uintptr_t own_headers);
const struct descriptor *object_at(uintptr_t address);
extern bool has_executable_stacks;

struct place {
  uintptr_t guest;
  unsigned dirty;
};

// The guest's instruction that the code at `translated` is part of. Its address is zero if there is none.
struct place find_place(uintptr_t translated);

// mappings.c
extern bool interpreter_is_musl;
long map(uintptr_t address, size_t length, long rights, long flags, long fd, long offset, const uintptr_t *stack);
long protect(uintptr_t address, size_t length, long rights, const uintptr_t *stack);
long unmap(uintptr_t address, size_t length);

// signals.c
struct action;
struct context;
long set_action(long number, const struct action *new, struct action *old, long mask_size);
void leave_handler(struct context *context);

// report.c
void report_generated_code(const uintptr_t *stack);
void report_untranslated(long fd);
void report_full_window(size_t length);
[[noreturn]] void fail_to_start(const char *path, const char *problem);
