// The block at which a thread's FS points, for C and for assembly.

#pragma once

#define THREAD_SELF 64
#define THREAD_STACK_TOP 72
#define THREAD_MASK 80
#define THREAD_RESUME 88
#define THREAD_FLAGS 96
#define THREAD_REGISTERS 104

#ifndef __ASSEMBLER__

#include <stddef.h>
#include <stdint.h>

#include <asm/signal.h>

typedef uint64_t word;

/// In the order of gate.S.
struct registers {
  word rax, rcx, rdx, rsi, rdi, r10, r11, rbx, rbp, r8, r9, r12, r13, r14, r15, rsp;
};

/// The runner's own stack follows it. The gate and the signal handler share that, since both block all signals.
struct thread {
  // The words of docs/internals/abi.md.
  word thread_pointer;
  word *return_slot_address;
  word spill[4];
  word code_base;

  word return_slot;
  struct thread *self;
  word stack_top;

  // The program's state while it is in the gate.
  sigset_t mask;
  word resume;
  word flags;
  struct registers registers;

  stack_t alternate_stack;
  /// By signal number. Points at `own_actions` of this thread, or of the one whose handlers it shares.
  struct sigaction *actions;
  struct sigaction own_actions[65];

  /// The thread's exit does not free the block: other threads may use its actions, or its parent waits to free it.
  bool is_pinned;
  int is_taken;
  struct thread *next;
};

static_assert(offsetof(struct thread, code_base) == 48);
static_assert(offsetof(struct thread, self) == THREAD_SELF);
static_assert(offsetof(struct thread, stack_top) == THREAD_STACK_TOP);
static_assert(offsetof(struct thread, mask) == THREAD_MASK);
static_assert(offsetof(struct thread, resume) == THREAD_RESUME);
static_assert(offsetof(struct thread, flags) == THREAD_FLAGS);
static_assert(offsetof(struct thread, registers) == THREAD_REGISTERS);

static inline struct thread *this_thread(void) { return *(struct thread * __seg_fs *)THREAD_SELF; }

#endif
