// Signals. Linux cannot build the program's frames itself, since a signal may land while %rsp is on the return slot, or
// while the gate holds some of the registers. So every signal goes to `receive`, on the runner's stack and with all
// others blocked. That makes the context one of the program's own, and copies the frame to where Linux would have put
// it. The program's alternate stack and the masks of its handlers are therefore kept here.

#include "runner.h"

#include <asm/sigcontext.h>
#include <asm/siginfo.h>
#include <asm/ucontext.h>
#include <linux/signal.h>

enum { RED_ZONE = 128, GATE_JUMP_LENGTH = 8, TRAP_FLAG = 1 << 8, DIRECTION_FLAG = 1 << 10 };

/// Linux's `rt_sigframe`.
struct frame {
  void (*return_address)(void);
  struct ucontext context;
  siginfo_t info;
};

static sigset_t bit(int signal) { return 1UL << (signal - 1); }
static bool is_handler(__sighandler_t handler) { return handler != SIG_DFL && handler != SIG_IGN; }

static bool is_on_alternate_stack(const struct thread *self, word sp) {
  const stack_t *stack = &self->alternate_stack;
  return !(stack->ss_flags & SS_AUTODISARM) && sp - (word)stack->ss_sp - 1 < stack->ss_size;
}

static stack_t shown_alternate_stack(const struct thread *self, word sp) {
  stack_t stack = self->alternate_stack;
  stack.ss_flags |= stack.ss_size == 0 ? SS_DISABLE : is_on_alternate_stack(self, sp) ? SS_ONSTACK : 0;
  return stack;
}

static long set_alternate_stack(struct thread *self, stack_t stack, word sp) {
  unsigned mode = stack.ss_flags & ~SS_AUTODISARM;
  if (is_on_alternate_stack(self, sp))
    return -EPERM;
  if (mode > SS_DISABLE)
    return -EINVAL;
  if (mode != SS_DISABLE && stack.ss_size < MINSIGSTKSZ)
    return -ENOMEM;
  stack.ss_flags &= SS_AUTODISARM;
  self->alternate_stack = mode == SS_DISABLE ? (stack_t){} : stack;
  return 0;
}

long emulate_sigaltstack(struct thread *self, const stack_t *new, stack_t *old) {
  stack_t before = shown_alternate_stack(self, self->registers.rsp);
  long result = new ? set_alternate_stack(self, *new, self->registers.rsp) : 0;
  if (old && result == 0)
    *old = before;
  return result;
}

/// The mask under which the interrupted call waited, if it had one of its own. The frame has only the one before it.
static const sigset_t *temporary_mask(const struct registers *call) {
  switch (call->rax) {
  case __NR_rt_sigsuspend:
    return (sigset_t *)call->rdi;
  case __NR_ppoll:
    return (sigset_t *)call->r10;
  case __NR_pselect6:
    return call->r9 ? *(sigset_t **)call->r9 : nullptr;
  case __NR_epoll_pwait:
  case __NR_epoll_pwait2:
    return (sigset_t *)call->r8;
  default:
    return nullptr;
  }
}

static sigset_t mask_at_arrival(const struct thread *self, const struct ucontext *context) {
  const struct sigcontext *at = &context->uc_mcontext;
  if (at->rip != (word)gate_returned || (long)at->rax != -EINTR)
    return context->uc_sigmask;
  struct registers call = self->registers;
  call.r8 = at->r8;
  call.r9 = at->r9;
  const sigset_t *mask = temporary_mask(&call);
  return mask ? *mask : context->uc_sigmask;
}

/// Puts a call that has not been made, or that Linux would make again, back at its jump to the gate, and one that has
/// been made at its label.
static void leave_gate(const struct thread *self, struct sigcontext *at) {
  const char *rip = (const char *)at->rip;
  if (rip < gate || rip >= gate_end)
    return;
  if (rip < gate_saved) {
    at->rip = at->rcx - GATE_JUMP_LENGTH;
    return;
  }
  const struct registers *saved = &self->registers;
  if (rip != gate_returned)
    at->rax = saved->rax;
  at->rcx = saved->rcx;
  at->rdx = saved->rdx;
  at->rsi = saved->rsi;
  at->rdi = saved->rdi;
  at->r10 = saved->r10;
  at->r11 = saved->r11;
  at->rip = rip <= gate_system_call ? self->resume - GATE_JUMP_LENGTH : self->resume;
}

/// Finishes a return that has switched to the slot. Its label, which sets %rsp from %r10 once more, does no harm.
static void leave_return_slot(const struct thread *self, struct sigcontext *at) {
  word slot = (word)&self->return_slot;
  if (at->rsp == slot)
    at->rip = at->r11;
  if (at->rsp == slot || at->rsp == slot + sizeof(word))
    at->rsp = at->r10;
}

/// Sends `signal` again, to take its default action as soon as `receive` has returned.
static void die(int signal, struct ucontext *context) {
  SYS(rt_sigaction, signal, &(struct sigaction){}, 0, sizeof(sigset_t));
  SYS(tkill, SYS(gettid), signal);
  context->uc_sigmask = ~bit(signal);
}

static void enter_handler(struct thread *self, const siginfo_t *info, struct ucontext *context, sigset_t mask) {
  int signal = info->si_signo;
  struct sigaction action = self->actions[signal];
  struct sigcontext *at = &context->uc_mcontext;
  stack_t *stack = &self->alternate_stack;
  bool switches = action.sa_flags & SA_ONSTACK && stack->ss_size && !is_on_alternate_stack(self, at->rsp);
  word top = switches ? (word)stack->ss_sp + stack->ss_size : at->rsp - RED_ZONE;

  const struct _fpx_sw_bytes *description = &at->fpstate->sw_reserved;
  word state_size = description->magic1 == FP_XSTATE_MAGIC1 ? description->extended_size : sizeof *at->fpstate;
  word state = (top - state_size) & -64;
  struct frame *frame = (struct frame *)(((state - sizeof *frame) & -16) - sizeof(word));
  if ((switches || is_on_alternate_stack(self, at->rsp)) && (word)frame <= (word)stack->ss_sp)
    return die(SIGSEGV, context);

  // If the stack is full this faults, and Linux ends the process by SIGSEGV, which is blocked.
  *frame = (struct frame){action.sa_restorer, *context, *info};
  frame->context.uc_stack = shown_alternate_stack(self, at->rsp);
  frame->context.uc_mcontext.fpstate = memcpy((void *)state, at->fpstate, state_size);
  memcpy(frame->context.uc_mcontext.reserved1, self->spill, sizeof self->spill);
  if (stack->ss_flags & SS_AUTODISARM)
    *stack = (stack_t){};

  context->uc_sigmask = mask | action.sa_mask | (action.sa_flags & SA_NODEFER ? 0 : bit(signal));
  at->rip = (word)action.sa_handler;
  at->rsp = (word)frame;
  at->rax = 0;
  at->rdi = signal;
  at->rsi = (word)&frame->info;
  at->rdx = (word)&frame->context;
  at->eflags &= ~(TRAP_FLAG | DIRECTION_FLAG);
  at->fpstate = nullptr;
}

/// `ud1 %r11d,%r11d`, to which a guard jumps when its target has no label.
static bool is_guard_trap(const siginfo_t *info) {
  return info->si_signo == SIGILL && info->si_code == ILL_ILLOPN && same_bytes(info->si_addr, "\x45\x0F\xB9\xDB", 4);
}

static void receive(int, siginfo_t *info, struct ucontext *context) {
  struct thread *self = this_thread();
  sigset_t mask = mask_at_arrival(self, context);
  leave_gate(self, &context->uc_mcontext);
  leave_return_slot(self, &context->uc_mcontext);

  if (is_guard_trap(info)) {
    info->si_signo = SIGSEGV;
    info->si_code = SEGV_ACCERR;
    info->si_addr = (void *)context->uc_mcontext.r11;
    struct sigaction action;
    SYS(rt_sigaction, SIGSEGV, 0, &action, sizeof(sigset_t));
    if (!is_handler(action.sa_handler) || mask & bit(SIGSEGV))
      return die(SIGSEGV, context);
    if (action.sa_flags & SA_RESETHAND)
      SYS(rt_sigaction, SIGSEGV, &(struct sigaction){}, 0, sizeof(sigset_t));
  }
  if (is_handler(self->actions[info->si_signo].sa_handler))
    enter_handler(self, info, context, mask);
  else
    die(info->si_signo, context);
}

long emulate_sigaction(struct thread *self, int signal, const struct sigaction *new, struct sigaction *old, word size) {
  struct sigaction before;
  long result = SYS(rt_sigaction, signal, 0, &before, size);
  if (result < 0)
    return result;
  if (is_handler(before.sa_handler))
    before = self->actions[signal];

  if (new) {
    struct sigaction real = *new;
    // SIGILL is always received, in case it comes from a guard. Otherwise the last handler stays in the table, for a
    // signal that Linux has already begun to deliver to another thread.
    if (is_handler(new->sa_handler) || (signal == SIGILL && new->sa_handler == SIG_DFL)) {
      self->actions[signal] = *new;
      real = (struct sigaction){.sa_handler = (__sighandler_t)(word)receive,
                                .sa_flags = new->sa_flags | SA_SIGINFO | SA_ONSTACK | SA_RESTORER,
                                .sa_restorer = restorer,
                                .sa_mask = -1};
    }
    result = SYS(rt_sigaction, signal, &real, 0, size);
  }
  if (old && result == 0)
    *old = before;
  return result;
}

void start_signals(struct thread *self) {
  self->actions = self->own_actions;
  struct sigaction inherited;
  emulate_sigaction(self, SIGILL, nullptr, &inherited, sizeof(sigset_t));
  emulate_sigaction(self, SIGILL, &inherited, nullptr, sizeof(sigset_t));
}

void emulate_sigreturn(struct thread *self) {
  // The handler's return has popped the frame's first word.
  struct ucontext *context = (struct ucontext *)self->registers.rsp;
  memcpy(self->spill, context->uc_mcontext.reserved1, sizeof self->spill);
  set_alternate_stack(self, context->uc_stack, context->uc_mcontext.rsp);
  context->uc_stack = runner_stack(self);
  return_from_signal(context);
}
