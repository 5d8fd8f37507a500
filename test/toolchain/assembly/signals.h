/* There is no fork with MPX guards, so a fault is caught where it happens. */
#include "../../support/check.h"

#include <setjmp.h>

static sigjmp_buf after_fault;
static volatile sig_atomic_t fault;

static void on_fault(int number) {
  fault = number;
  siglongjmp(after_fault, 1);
}

static void handle_faults(void (*handler)(int)) {
  fault = 0;
  signal(SIGILL, handler);
  signal(SIGSEGV, handler);
  signal(SIGABRT, handler);
}

/* Gives the signal that the expression raises, or 0. */
#define SIGNAL_FROM(expression)                                                                                        \
  ({                                                                                                                   \
    handle_faults(on_fault);                                                                                           \
    if (!sigsetjmp(after_fault, 1))                                                                                    \
      (expression);                                                                                                    \
    int raised_ = fault;                                                                                               \
    handle_faults(SIG_DFL);                                                                                            \
    raised_;                                                                                                           \
  })
