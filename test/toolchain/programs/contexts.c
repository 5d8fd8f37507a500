/* getcontext, setcontext, makecontext and swapcontext, alone and mixed with setjmp and signals. */
#include "../../support/check.h"

#include <fenv.h>
#include <setjmp.h>
#include <ucontext.h>

static ucontext_t home, fiber;
static char stack[1 << 16];
static volatile int steps;

static void prepare(ucontext_t *link) {
  CHECK(getcontext(&fiber) == 0);
  /* The stack's end need not be aligned. */
  fiber.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stack - 3};
  fiber.uc_link = link;
  steps = 0;
}

static int is_blocked(int signal) {
  sigset_t mask;
  CHECK(sigprocmask(SIG_BLOCK, NULL, &mask) == 0);
  return sigismember(&mask, signal);
}

static void returns_again(void) {
  steps = 0;
  CHECK(getcontext(&home) == 0);
  if (++steps < 3)
    setcontext(&home);
  CHECK(steps == 3);
}

static void take_arguments(int a, int b, int c, int d, int e, int f, int g, long wide, const char *text) {
  _Alignas(16) char local;
  char *volatile where = &local;
  CHECK(where > stack && where < stack + sizeof stack && (uintptr_t)where % 16 == 0);
  CHECK(a == 1 && b == 2 && c == 3 && d == 4 && e == 5 && f == 6 && g == -7 && wide == 1L << 40 && *text == 't');
  steps++;
}

static void arguments_and_link(void) {
  prepare(&home);
  makecontext(&fiber, (void (*)(void))take_arguments, 9, 1, 2, 3, 4, 5, 6, -7, 1L << 40, "text");
  CHECK(swapcontext(&home, &fiber) == 0 && steps == 1);
}

static void take_turns(void) {
  fesetround(FE_UPWARD);
  for (;; steps++) {
    CHECK(is_blocked(SIGUSR2) && fegetround() == FE_UPWARD);
    CHECK(swapcontext(&fiber, &home) == 0);
  }
}

static void each_keeps_its_mask_and_rounding(void) {
  prepare(NULL);
  sigaddset(&fiber.uc_sigmask, SIGUSR2);
  makecontext(&fiber, take_turns, 0);
  for (int turn = 0; turn < 100; turn++)
    CHECK(swapcontext(&home, &fiber) == 0 && steps == turn && !is_blocked(SIGUSR2) && fegetround() == FE_TONEAREST);
  /* MPX guards have no fork. */
#ifndef __occlum_mpx__
  CHECK(IN_CHILD(CHECK(swapcontext(&home, &fiber) == 0 && steps == 100)) == 0);
#endif
}

/* As in OpenSSL: a context starts the fiber, and every later switch is a longjmp. */
static jmp_buf home_jump, fiber_jump;

static void jump_in_turns(void) {
  for (;; steps++)
    if (!_setjmp(fiber_jump))
      _longjmp(home_jump, 1);
}

static void mixed_with_longjmp(void) {
  prepare(NULL);
  makecontext(&fiber, jump_in_turns, 0);
  if (!_setjmp(home_jump))
    setcontext(&fiber);
  for (volatile int turn = 1; turn < 10; turn++) {
    if (!_setjmp(home_jump))
      _longjmp(fiber_jump, 1);
    CHECK(steps == turn);
  }
}

static void leave_handler(int signal, siginfo_t *info, void *interrupted) {
  steps++;
  setcontext(interrupted);
  CHECK(0);
}

static void resumes_what_a_signal_interrupted(void) {
  steps = 0;
  CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = leave_handler, .sa_flags = SA_SIGINFO}, NULL) == 0);
  CHECK(raise(SIGALRM) == 0 && steps == 1 && !is_blocked(SIGALRM));
  ualarm(1000, 0);
  while (steps == 1)
    ;
}

static void last(void) { steps = 42; }
static void check_exit(void) { _exit(steps != 42); }

int main(void) {
  returns_again();
  arguments_and_link();
  each_keeps_its_mask_and_rounding();
  mixed_with_longjmp();
  resumes_what_a_signal_interrupted();

  /* The end of a context with no link is the process's. */
  prepare(NULL);
  atexit(check_exit);
  makecontext(&fiber, last, 0);
  setcontext(&fiber);
  return 1;
}
