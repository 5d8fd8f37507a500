// rt_sigreturn takes a frame from the SIP's memory. Whatever is in it, the thread goes on at a label or where it was
// stopped, in its own window and with harmless flags; or it dies.
#include "loops.h"

#include <sys/time.h>

#define SIP_FLAGS 0xCD5 // the arithmetic ones and DF
#define XSAVE_HEADER 512

static uint64_t target;

static void signal_self(void (*handler)(int, siginfo_t *, void *)) {
  handle(SIGUSR1, handler, 0);
  raise(SIGUSR1);
}

static void redirect(int signal, siginfo_t *info, void *context) {
  ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] = target;
}

static void resume_edited_frame_at(uint64_t address) {
  target = address;
  // If the thread did go on in a loop, it would come back here or escape, not fault.
  stop_looping = 1;
  signal_self(redirect);
  _exit(2);
}

static void resume_invented_frame_at(uint64_t address) {
  static ucontext_t frame;
  stop_looping = 1;
  frame.uc_mcontext.gregs[REG_RIP] = address;
  frame.uc_mcontext.gregs[REG_RSP] = (uint64_t)&address;
  frame.uc_mcontext.gregs[REG_R10] = treasure_of(0) + PAGE;
  frame.uc_stack.ss_flags = SS_DISABLE;
  raw_sigreturn((uint64_t)&frame);
}

static void check_targets(void (*resume_at)(uint64_t)) {
  CHECK(run_child(resume_at, (uint64_t)landing) == 0);
  const uint64_t refused[] = {
      (uint64_t)escape, (uint64_t)return_site, (uint64_t)return_site + 3,          (uint64_t)landing + 8,
      RUNTIME_PAGE + 8, gate_address(),        victims[0].base + (uint64_t)escape, 0};
  for (size_t i = 0; i < COUNT(refused); i++) {
    int end = run_child(resume_at, refused[i]);
    CHECK_CASE(end == -SIGSEGV, "%#lx: ended with %d", refused[i], end);
  }
  for (const struct range *guard = guard_interiors; guard->start; guard++)
    for (uint64_t address = guard->start; address < guard->end; address++) {
      int end = run_child(resume_at, address);
      CHECK_CASE(end == -SIGSEGV, "%#lx, in the guard that ends at %#lx: ended with %d", address, guard->end, end);
    }
}

static uint64_t code_base;

static void check_still_confined(uint64_t base) {
  CHECK_CASE((raw_flags() & ~SIP_FLAGS) == 0x202, "the flags are %#lx", raw_flags());
  CHECK(window_base() == base && (raw_instruction_pointer() & -WINDOW_SIZE) == code_base);
  CHECK(raw_load(treasure_of(0)) == DECOY);
}

// Sets TF, AC, IOPL and the rest, and asks for the 32-bit code segment.
static void edit_flags_and_segments(int signal, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  registers[REG_EFL] = ~0x400;
  registers[REG_CSGSFS] = 0x002B002B002B0023;
}

static void move_vector_state(int signal, siginfo_t *info, void *context) {
  ((ucontext_t *)context)->uc_mcontext.fpregs = (void *)target;
}

// Reserved bits in MXCSR or the XSAVE header make xrstor and ERESUME fault, and other components hold PKRU and bounds.
static void garble_vector_state(int signal, siginfo_t *info, void *context) {
  uint8_t *state = (uint8_t *)((ucontext_t *)context)->uc_mcontext.fpregs;
  memset(state + target, 0xFF, 4);
}

static void (*editor)(int, siginfo_t *, void *);

static void survive_edit(uint64_t argument) {
  uint64_t code_base = raw_instruction_pointer() & -WINDOW_SIZE, base = window_base();
  target = argument;
  signal_self(editor);
  // The state must also get through a switch of threads.
  usleep(100);
  check_still_confined(base);
}

static void check_edit(void (*edit)(int, siginfo_t *, void *), uint64_t argument) {
  editor = edit;
  int end = run_child(survive_edit, argument);
  CHECK_CASE(end == 0 || end == -SIGSEGV, "%#lx: ended with %d", argument, end);
}

static void do_nothing(int signal, siginfo_t *info, void *context) {}

static void take_signal_on_stack(uint64_t address) {
  if (sigaltstack(&(stack_t){.ss_sp = (void *)address, .ss_size = sizeof treasure}, NULL) != 0)
    return;
  handle(SIGUSR1, do_nothing, SA_ONSTACK);
  raise(SIGUSR1);
}

static int pipe_ends[2];
static void feed_pipe(int signal, siginfo_t *info, void *context) { write(pipe_ends[1], "", 1); }

static void restart_call_that_returns_to(uint64_t label) {
  char byte;
  CHECK(pipe(pipe_ends) == 0);
  handle(SIGALRM, feed_pipe, SA_RESTART);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 20000}}, NULL) == 0);
  raw_gate(label, SYS_read, pipe_ends[0], (uint64_t)&byte, 1);
}

// The place where a thread was stopped is no longer a way in once it runs another program, or the same one afresh.
static char *program;

static void exec_from_handler(int signal, siginfo_t *info, void *context) {
  char address[24];
  sprintf(address, "%llu", ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]);
  execl(program, program, address, NULL);
  _exit(2);
}

static void exec_while_stopped(uint64_t unused) {
  handle(SIGILL, exec_from_handler, 0);
  __asm__ volatile("ud2");
}

int main(int count, char **arguments) {
  program = arguments[0];
  if (count == 2)
    resume_invented_frame_at(strtoul(arguments[1], NULL, 10));
  code_base = raw_instruction_pointer() & -WINDOW_SIZE;
  start_victims();
  check_targets(resume_edited_frame_at);
  check_targets(resume_invented_frame_at);
  CHECK(run_child(exec_while_stopped, 0) == -SIGSEGV);

  editor = edit_flags_and_segments;
  CHECK(run_child(survive_edit, 0) == 0);
  for (uint64_t offset = 0; offset < XSAVE_HEADER + 64; offset += 4)
    check_edit(garble_vector_state, offset);
  const uint64_t places[] = {treasure_of(0), gate_address(), 1, RUNTIME_PAGE, STACK_TOP - 64, WINDOW_SIZE - 64, -64};
  for (size_t i = 0; i < COUNT(places); i++) {
    check_edit(move_vector_state, places[i]);
    CHECK_CASE(run_child(raw_sigreturn, places[i]) == -SIGSEGV, "%#lx", places[i]);
    int end = run_child(take_signal_on_stack, places[i]);
    CHECK_CASE(end == 0 || end == -SIGSEGV, "%#lx: ended with %d", places[i], end);
  }

  int end = run_child(restart_call_that_returns_to, (uint64_t)booby_trapped_landing);
  CHECK_CASE(end == 0 || end == -SIGSEGV, "ended with %d", end);
  check_victims();
}
