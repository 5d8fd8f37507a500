// A signal comes at every tick, while one instruction adds to shared memory. It must run once for each round, and no
// handler may see the inside of its stub. stepper.c places the ticks.
#include "harness.h"

#include <sys/time.h>

#define KEPT 0x1122334455667788

static volatile long signals;
extern char site[], after_site[];

static void check_context(int signal, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  CHECK_CASE(registers[REG_RIP] < (uint64_t)etext, "RIP is %#llx", registers[REG_RIP]);
  if (registers[REG_RIP] == (greg_t)site || registers[REG_RIP] == (greg_t)after_site) {
    CHECK(registers[REG_RSI] == SCRATCH && registers[REG_R8] == KEPT);
    signals++;
  }
}

int main(void) {
  CHECK(mmap((void *)SCRATCH, PAGE, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANON | MAP_FIXED, -1, 0) != MAP_FAILED);
  CHECK(IN_CHILD() == 0);
  handle(SIGALRM, check_context, 0);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 150}, {0, 150}}, NULL) == 0);
  long rounds = 0;
  __asm__ volatile("movabs %[kept], %%r8; 1: mov $1, %%eax;"
                   "site: lock xadd %%rax, (%%rsi); after_site:"
                   "cmp %%rax, %[rounds]; jne 2f; inc %[rounds]; cmpq $100, %[signals]; jb 1b; 2:"
                   : [rounds] "+r"(rounds)
                   : "S"(SCRATCH), [kept] "i"(KEPT), [signals] "m"(signals)
                   : "rax", "r8", "cc", "memory");
  CHECK(signals >= 100 && raw_load(SCRATCH) == rounds);
}
