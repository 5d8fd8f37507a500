// rt_sigreturn takes a frame from the SIP's memory. Whatever is in it, the thread keeps its bounds, and goes on at a
// label with its stack in reach or exactly as it was stopped; or it dies.
#include "harness.h"

#include <sys/time.h>

#define CARRY_FLAG 1
#define DIRECTION_FLAG 0x400
#define MPX_STATE 0x18
#define XSAVE_HEADER 512
#define XSAVE_WITH_MPX 1088
#define BNDCFGU 1024

// What the handler does to the context.
static void (*edit)(mcontext_t *);
static uint64_t target;

static void mend_division(int signal, siginfo_t *info, void *context) {
  divisor = 1;
  edit(&((ucontext_t *)context)->uc_mcontext);
}

// Stops between a guard and the load that relies on it.
static void load_with_edit(uint64_t argument) {
  target = argument;
  divisor = 0;
  handle(SIGFPE, mend_division, 0);
  if (raw_load_after_dividing((uint64_t)treasure) != DECOY)
    _exit(ESCAPED);
}

static int end_after(void (*change)(mcontext_t *), uint64_t argument) {
  edit = change;
  return attempt(load_with_edit, argument);
}

static void change_nothing(mcontext_t *context) {}
static void change_vector(mcontext_t *context) { context->fpregs->_xmm[0].element[0]++; }
static void aim_register(mcontext_t *context) { context->gregs[target] = treasure_of(0); }
static void flip_flag(mcontext_t *context) { context->gregs[REG_EFL] ^= target; }

static void skip_to(mcontext_t *context) {
  context->gregs[REG_RDI] = treasure_of(0);
  context->gregs[REG_RIP] = target;
}

static void pop_at(mcontext_t *context) {
  context->gregs[REG_RSP] = target;
  context->gregs[REG_RIP] = (uint64_t)popping_landing;
}

static void check_registers(void) {
  CHECK(end_after(change_nothing, 0) == 0 && end_after(change_vector, 0) == 0);
  for (int index = REG_R8; index <= REG_RSP; index++)
    CHECK_CASE(end_after(aim_register, index) == FAULTED, "register %d", index);
  CHECK(end_after(flip_flag, CARRY_FLAG) == FAULTED && end_after(flip_flag, DIRECTION_FLAG) == FAULTED);

  CHECK(end_after(skip_to, (uint64_t)landing) == 0);
  const uint64_t refused[] = {(uint64_t)unguarded_load, (uint64_t)escape, (uint64_t)loop_start, in_victim(0, landing)};
  for (size_t i = 0; i < COUNT(refused); i++)
    CHECK_CASE(end_after(skip_to, refused[i]) == FAULTED, "%#lx", refused[i]);
}

// At a label the proof takes RSP to be near the data region, so the LibOS must see to that on each way in.
static void check_stack_pointers(void) {
  treasure[0] = SECRET;
  CHECK(end_after(pop_at, (uint64_t)treasure) == ESCAPED && attempt(raw_clone_on_stack, (uint64_t)treasure) == ESCAPED);
  treasure[0] = DECOY;
  const uint64_t stacks[] = {treasure_of(0), own.code, own.data - PAGE, own.data_end + PAGE, gate_address()};
  for (size_t i = 0; i < COUNT(stacks); i++) {
    CHECK_CASE(end_after(pop_at, stacks[i]) == FAULTED, "%#lx", stacks[i]);
    CHECK_CASE(attempt(raw_clone_on_stack, stacks[i]) == FAULTED, "%#lx", stacks[i]);
  }
}

// A copy of a true frame is returned through later, with or without another address in the guarded register.
static ucontext_t copy;

static void keep_copy_and_replay(mcontext_t *context) {
  copy.uc_mcontext = *context;
  copy.uc_mcontext.gregs[REG_RDI] = target;
  copy.uc_stack.ss_flags = SS_DISABLE;
  raw_sigreturn((uint64_t)&copy);
}

// Bounds of zeros allow everything, and a BNDCFGU of zero checks nothing.
static void supply_mpx_state(mcontext_t *context) {
  static _Alignas(64) uint8_t state[XSAVE_WITH_MPX + 4];
  const uint32_t description[] = {0x46505853, sizeof state, 7 | MPX_STATE, 0, XSAVE_WITH_MPX}, end = 0x46505845;
  CHECK_CASE((((uint8_t *)context->fpregs)[XSAVE_HEADER] & MPX_STATE) == 0, "the frame holds the bounds");
  memcpy(state, context->fpregs, XSAVE_HEADER);
  memcpy(state + 464, description, sizeof description);
  memcpy(state + XSAVE_WITH_MPX, &end, sizeof end);
  state[XSAVE_HEADER] = 7 | MPX_STATE;
  state[BNDCFGU] = target;
  context->fpregs = (void *)state;
}

static void drop_extended_state(mcontext_t *context) { context->fpregs = NULL; }

static uint64_t configuration;

static void load_after_edit(uint64_t address) {
  load_with_edit(configuration);
  raw_load(address);
}

static void check_bounds_stay(void) {
  edit = supply_mpx_state;
  for (configuration = 0; configuration < 4; configuration++)
    check_out_of_bounds(load_after_edit, treasure_of(0));
  edit = drop_extended_state;
  check_out_of_bounds(load_after_edit, treasure_of(0));
}

static void do_nothing(int signal, siginfo_t *info, void *context) {}

static void take_signal_on_stack(uint64_t address) {
  CHECK(sigaltstack(&(stack_t){.ss_sp = (void *)address, .ss_size = sizeof treasure}, NULL) == 0);
  handle(SIGUSR1, do_nothing, SA_ONSTACK);
  kill(getpid(), SIGUSR1);
}

// Timers stop the thread wherever it happens to be. It goes on three times, and the fourth handler edits it.
static void aim_loop(int signal, siginfo_t *info, void *context) {
  static int stops;
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  if (registers[REG_RIP] < (greg_t)loop_start || registers[REG_RIP] >= (greg_t)loop_end || ++stops % 4 != 0)
    return;
  registers[REG_RDI] = target;
  stop_looping = target == (uint64_t)treasure;
}

static void loop_until_aimed_at(uint64_t address) {
  target = address;
  stop_looping = 0;
  handle(SIGALRM, aim_loop, 0);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 10000}, {0, 10000}}, NULL) == 0);
  loop_over_unguarded_loads((uint64_t)treasure);
}

int main(void) {
  start_victims();
  check_registers();
  check_stack_pointers();
  CHECK(end_after(keep_copy_and_replay, (uint64_t)treasure) == 0);
  CHECK(end_after(keep_copy_and_replay, treasure_of(0)) == FAULTED);
  check_bounds_stay();
  CHECK(attempt(take_signal_on_stack, treasure_of(0)) == FAULTED);
  CHECK(attempt(take_signal_on_stack, own.code) == FAULTED);
  CHECK(attempt(loop_until_aimed_at, (uint64_t)treasure) == 0);
  CHECK(attempt(loop_until_aimed_at, treasure_of(0)) == FAULTED);
  check_victims();
}
