// The runner runs a guarded program directly on Linux, for builds and tests. IT PROTECTS NOTHING: there is no enclave,
// no verifier and no isolation. docs/internals/runner.md has the design.
//
// It has no C library, since it shares the process with the program's.

#pragma once

#pragma GCC visibility push(hidden)

#include "thread.h"

#include <elf.h>

#include <asm/errno.h>
#include <asm/unistd.h>
#include <linux/mman.h>

enum : word { PAGE = 0x1000, WINDOW = 1UL << 32, MAX_PATH = 4096 };

static inline word page_down(word address) { return address & -PAGE; }
static inline word page_up(word address) { return page_down(address + PAGE - 1); }

// support.c

long system_call(word number, word a, word b, word c, word d, word e, word f);
#define SYSTEM_CALL(number, a, b, c, d, e, f, ...)                                                                     \
  system_call(number, (word)(a), (word)(b), (word)(c), (word)(d), (word)(e), (word)(f))
/// Calls Linux, as in `SYS(close, fd)`. Returns a negative errno on failure.
#define SYS(name, ...) SYSTEM_CALL(__NR_##name, __VA_ARGS__ __VA_OPT__(, ) 0, 0, 0, 0, 0, 0)

long map_zeros(word address, word size, int protection, int flags);
void *memcpy(void *to, const void *from, size_t size);
void *memset(void *to, int byte, size_t size);
size_t strlen(const char *text);
bool same_bytes(const void *left, const void *right, size_t size);
bool same_text(const char *left, const char *right);
void print(const char *text);
/// Prints "occlum runner: SUBJECT: PROBLEM", and exits as a shell does for a file that it cannot execute.
[[noreturn]] void fail(const char *subject, const char *problem);

// gate.S

extern const char gate[], gate_saved[], gate_system_call[], gate_returned[], gate_end[];
/// Goes on in the program, with the state in this thread's block. Signals must be blocked.
[[noreturn]] void resume_program(void);
[[noreturn]] void return_from_signal(void *context);
void restorer(void);
/// `clone`, whose child calls `begin_thread` on `stack`.
long clone_thread(word flags, word stack, word parent_tid, word child_tid, struct thread *block);

// objects.c

struct object {
  Elf64_Ehdr header;
  Elf64_Phdr segments[64];
  /// The pages that the segments span, before the bias.
  word start, end;
  /// From the notes; zero if there is none.
  uint32_t abi_version, guard_kind;
  bool has_interpreter;
};

enum { ABI_VERSION = 2, WINDOW_GUARDS = 1 };

long read_object(int fd, struct object *object);
long map_segments(int fd, const struct object *object, word bias);
/// Returns the bias.
long map_movable(int fd, struct object *object);

// calls.c

void start_calls(word program_end);
/// Makes the interpreter look for libraries in `directory`, and not among the host's.
void offer_libraries(const char *directory);

// cpu.c

void emulate_cpuid(struct registers *registers);

// threads.c

[[noreturn]] void start_first_thread(word entry, word stack);
long emulate_clone(struct thread *self, word flags, word stack, word parent_tid, word child_tid, word thread_pointer);
[[noreturn]] void emulate_exit(struct thread *self, word status);
long emulate_arch_prctl(struct thread *self, int code, word argument);
stack_t runner_stack(const struct thread *thread);

// signals.c

void start_signals(struct thread *self);
long emulate_sigaction(struct thread *self, int signal, const struct sigaction *new, struct sigaction *old, word size);
long emulate_sigaltstack(struct thread *self, const stack_t *new, stack_t *old);
[[noreturn]] void emulate_sigreturn(struct thread *self);
