// Gives each thread its block. FS points at that, so the program's own thread pointer is only a word in it.

#include "runner.h"

#include <asm/prctl.h>
#include <linux/sched.h>

/// Leaves the stack room for a signal frame with all the state of any CPU.
enum { BLOCK_SIZE = 64 << 10 };

/// Blocks are used again but never unmapped, since a thread needs its own until its last instruction.
static struct thread *blocks;

static struct thread *take_block(void) {
  struct thread *block = __atomic_load_n(&blocks, __ATOMIC_ACQUIRE);
  for (; block; block = block->next)
    if (!__atomic_exchange_n(&block->is_taken, 1, __ATOMIC_ACQUIRE))
      return block;

  long address = map_zeros(0, BLOCK_SIZE, PROT_READ | PROT_WRITE, 0);
  if (address < 0)
    return nullptr;
  block = (struct thread *)address;
  block->return_slot_address = &block->return_slot;
  block->self = block;
  block->stack_top = address + BLOCK_SIZE;
  block->is_taken = 1;
  while (!__atomic_compare_exchange_n(&blocks, &block->next, block, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {
  }
  return block;
}

stack_t runner_stack(const struct thread *thread) {
  return (stack_t){.ss_sp = (void *)(thread + 1), .ss_size = thread->stack_top - (word)(thread + 1)};
}

[[noreturn]] void begin_thread(void) {
  stack_t stack = runner_stack(this_thread());
  SYS(sigaltstack, &stack, 0);
  resume_program();
}

void start_first_thread(word entry, word stack) {
  struct thread *self = take_block();
  if (!self)
    fail("the first thread", "out of memory");
  self->is_pinned = true;
  self->resume = entry;
  self->registers.rsp = stack;
  SYS(arch_prctl, ARCH_SET_FS, self);
  SYS(rt_sigprocmask, SIG_SETMASK, &(sigset_t){-1}, &self->mask, sizeof(sigset_t));
  start_signals(self);
  begin_thread();
}

static void inherit(struct thread *child, const struct thread *parent, word flags) {
  child->thread_pointer = parent->thread_pointer;
  memcpy(child->spill, parent->spill, sizeof child->spill);
  child->mask = parent->mask;
  child->resume = parent->resume;
  child->flags = parent->flags;
  child->registers = parent->registers;
  child->alternate_stack = flags & CLONE_VFORK ? parent->alternate_stack : (stack_t){};
  child->actions =
      flags & CLONE_SIGHAND ? parent->actions : memcpy(child->own_actions, parent->actions, sizeof child->own_actions);
  child->is_pinned = flags & CLONE_VFORK || !(flags & CLONE_SIGHAND);
}

static void prepare_child(struct thread *child, word flags, word stack, word thread_pointer) {
  child->registers.rax = 0;
  if (stack)
    child->registers.rsp = stack;
  if (flags & CLONE_SETTLS)
    child->thread_pointer = thread_pointer;
}

long emulate_clone(struct thread *self, word flags, word stack, word parent_tid, word child_tid, word thread_pointer) {
  if (!(flags & CLONE_VM)) {
    long pid = SYS(clone, flags & ~CLONE_SETTLS, 0, parent_tid, child_tid);
    if (pid == 0)
      prepare_child(self, flags, stack, thread_pointer);
    return pid;
  }

  struct thread *child = take_block();
  if (!child)
    return -ENOMEM;
  inherit(child, self, flags);
  prepare_child(child, flags, stack, thread_pointer);
  long pid = clone_thread(flags | CLONE_SETTLS, child->stack_top, parent_tid, child_tid, child);
  if (pid < 0 || flags & CLONE_VFORK)
    __atomic_store_n(&child->is_taken, 0, __ATOMIC_RELEASE);
  return pid;
}

void emulate_exit(struct thread *self, word status) {
  // The stack is another thread's from the first instruction on.
  asm volatile("movl %[pinned], %[taken]; syscall"
               : [taken] "=m"(self->is_taken)
               : [pinned] "r"((int)self->is_pinned), "a"(__NR_exit), "D"(status)
               : "memory");
  __builtin_unreachable();
}

long emulate_arch_prctl(struct thread *self, int code, word argument) {
  if (code == ARCH_SET_FS)
    self->thread_pointer = argument;
  else if (code == ARCH_GET_FS)
    *(word *)argument = self->thread_pointer;
  else
    return -EINVAL;
  return 0;
}
