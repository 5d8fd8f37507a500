// Signals land all over the gate and the return guard, and the program's registers, flags and stack are kept.
#include "../../support/check.h"

#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

#define SIGNALS 5000

extern char __executable_start[], etext[];
static volatile int delivered;

static __attribute__((noinline)) long depth(long count) {
  volatile long kept = count;
  return count ? depth(count - 1) + (kept == count) : 0;
}

// Gives the call's result if all that the gate must keep is kept.
static long call_with_marks(long number, long mark) {
  register long r10 asm("r10") = mark + 1, r11 asm("r11") = mark + 2;
  long rdi = 0, rsi = 0, rdx = mark + 3, result = number;
  char carry;
  asm volatile("stc; syscall; setc %0"
               : "=r"(carry), "+a"(result), "+D"(rdi), "+S"(rsi), "+d"(rdx), "+r"(r10), "+r"(r11)
               :
               : "rcx", "memory");
  CHECK(carry && !rdi && !rsi && rdx == mark + 3 && r10 == mark + 1 && r11 == mark + 2);
  return result;
}

static void on_signal(int signal, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  CHECK(registers[REG_RIP] >= (greg_t)__executable_start && registers[REG_RIP] < (greg_t)etext);
  CHECK((uintptr_t)(registers[REG_RSP] - (greg_t)context) < 32 << 10);
  CHECK(depth(3) == 3 && call_with_marks(SYS_sigaltstack, -7) == 0);
  delivered++;
}

int main(void) {
  CHECK(sigaction(SIGALRM, &(struct sigaction){.sa_sigaction = on_signal, .sa_flags = SA_SIGINFO}, 0) == 0);
  long pid = getpid();
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 100}, {0, 100}}, 0) == 0);
  for (long round = 0; delivered < SIGNALS; round++) {
    CHECK(depth(100) == 100);
    // Linux makes the first call, and the runner the second.
    CHECK(call_with_marks(SYS_getpid, round << 33) == pid);
    CHECK(call_with_marks(SYS_sigaltstack, round << 33) == 0);
  }
}
