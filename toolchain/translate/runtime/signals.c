// Shows a signal handler the guest's own addresses and registers.
//
// The LibOS is given signal_entry as each handler, and the guest's handler and restorer as the two halves of the
// restorer. So the runtime keeps no table, which a child of vfork would change under its parent.

#include "runtime.h"

#include <errno.h>
#include <signal.h>

struct action {
  uint64_t handler, flags, restorer, mask;
};

// The LibOS's ucontext_t. The last four words are free for the runtime.
struct context {
  uint64_t flags, link, stack[3];
  uint64_t r8, r9, guarded[2], r12, r13, r14, r15, rdi, rsi, rbp, rbx, rdx, rax, rcx, rsp, rip, rflags;
  uint64_t segments, error_code, vector, old_mask, fault_address, extended_state;
  uint64_t homes[2], scratch_word, flags_word;
  uint32_t real_rip, shown_rip;
  uint64_t real[2], dirty;
};

static const unsigned dirty_bits[] = {DIRTY_R10, DIRTY_R11};

// The LibOS tests the mask's size, and so whether it can read the bytes at `address`, before it looks at `how`.
static bool is_readable(uintptr_t address) { return call6(__NR_rt_sigprocmask, -1, address, 0, 8, 0, 0) != -EFAULT; }

long set_action(long number, const struct action *new, struct action *old, long mask_size) {
  struct action wrapped;
  if (new && is_readable((uintptr_t)&new->handler) && is_readable((uintptr_t)&new->mask) &&
      new->handler > (uintptr_t)SIG_IGN) {
    wrapped =
        (struct action){(uintptr_t)signal_entry, new->flags, new->handler << 32 | (uint32_t)new->restorer, new->mask};
    new = &wrapped;
  }
  long result = call6(__NR_rt_sigaction, number, (long)new, (long)old, mask_size, 0, 0);
  // SA_RESETHAND leaves the restorer.
  if (result == 0 && old && old->restorer >> 32) {
    if (old->handler == (uintptr_t)signal_entry)
      old->handler = old->restorer >> 32;
    old->restorer = (uint32_t)old->restorer;
  }
  return result;
}

// Returns the guest's handler.
uintptr_t enter_handler(int number, siginfo_t *info, struct context *context) {
  uint64_t *return_address = (uint64_t *)context - 1;
  uintptr_t handler = *return_address >> 32;
  *return_address = (uint32_t)*return_address;

  struct place place = find_place(context->rip);
  if (context->rip == (uintptr_t)wild_jump)
    place.guest = (uint32_t)context->guarded[1];
  // Go pre-empts a goroutine by making it call a function from where it is, and could not resume it there. It does not
  // try at an address that it does not know.
  else if (!place.guest || (number == SIGURG && object_at(context->rip)->flags & IS_GO))
    place = (struct place){context->rip, DIRTY_R10 | DIRTY_R11};

  if ((number == SIGILL || number == SIGFPE) && info->si_code > 0 && (uintptr_t)info->si_addr == context->rip)
    info->si_addr = (void *)place.guest;
  context->real_rip = context->rip;
  context->rip = context->shown_rip = place.guest;
  context->dirty = place.dirty;
  for (int index = 0; index < 2; index++) {
    context->real[index] = context->guarded[index];
    if (!(place.dirty & dirty_bits[index]))
      context->guarded[index] = context->homes[index];
  }
  return handler;
}

// As the translator saves them: the result of `lahf`, over OF.
static uint64_t flags_word(uint64_t rflags) { return (rflags & 0xFF) << 8 | (rflags >> 11 & 1); }

void leave_handler(struct context *context) {
  bool has_moved = context->rip != context->shown_rip;
  for (int index = 0; index < 2; index++) {
    uint64_t shown = context->dirty & dirty_bits[index] ? context->real[index] : context->homes[index];
    if (has_moved || context->guarded[index] != shown)
      context->homes[index] = context->guarded[index];
    else
      context->guarded[index] = context->real[index];
  }
  if (has_moved) {
    context->scratch_word = (uint32_t)context->rip;
    context->flags_word = flags_word(context->rflags);
  }
  context->rip = has_moved ? (uintptr_t)jump_miss : context->real_rip;
}
