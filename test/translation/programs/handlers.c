// A signal handler sees the program's own addresses and registers, and can change them.
#include "../../support/check.h"

#include <pthread.h>
#include <setjmp.h>
#include <spawn.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <ucontext.h>

long faults(const long *), traps(void), churn(long);
extern const char at_fault[], at_trap[];

// One register is in its home at the fault, and the other is newer than that.
__asm__(".text\n"
        "nothing: ret\n"
        "faults: mov $100, %r10d; call nothing; mov $20, %r11d\n"
        "at_fault: mov (%rdi), %rax; add %r10, %rax; add %r11, %rax; ret\n"
        "traps: mov $5, %r10d; stc; at_trap: ud2; adc $0, %r10; mov %r10, %rax; ret\n"
        "bump: inc %r10; add $2, %r11; ret\n"
        "churn: xor %r10d, %r10d; xor %r11d, %r11d; lea bump(%rip), %rdx\n"
        "1: call *%rdx; call bump; dec %rdi; jnz 1b; lea (%r10,%r11), %rax; ret\n");

static const long three = 3;
static sigjmp_buf recovery;
static volatile long ticks, cleanups;

static void on_fault(int, siginfo_t *info, void *context) {
  greg_t *registers = ((ucontext_t *)context)->uc_mcontext.gregs;
  CHECK(info->si_addr == (void *)8 && registers[REG_RIP] == (greg_t)at_fault);
  CHECK(registers[REG_R10] == 100 && registers[REG_R11] == 20);
  registers[REG_RDI] = (greg_t)&three;
  registers[REG_R10] = 200;
}

static void on_trap(int, siginfo_t *info, void *context) {
  CHECK(info->si_addr == at_trap);
  ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP] += 2;
}

static void on_wild_jump(int, siginfo_t *info, void *) {
  CHECK(info->si_addr == &three);
  siglongjmp(recovery, 1);
}

static void on_tick(int, siginfo_t *, void *) { ticks += churn(3) == 18; }

static void handle(int number, void (*handler)(int, siginfo_t *, void *)) {
  struct sigaction action = {.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_RESTART}, found;
  CHECK(sigaction(number, &action, NULL) == 0 && sigaction(number, NULL, &found) == 0);
  CHECK(found.sa_sigaction == handler);
}

static void clean_up(void *) { cleanups++; }

static void *wait_for_ever(void *) {
  pthread_cleanup_push(clean_up, NULL);
  for (;;)
    pause();
  pthread_cleanup_pop(0);
}

int main(int argc, char **argv) {
  if (argc > 1)
    return 0;
  handle(SIGSEGV, on_fault);
  CHECK(faults((long *)8) == 223);
  handle(SIGILL, on_trap);
  CHECK(traps() == 6);
  handle(SIGSEGV, on_wild_jump);
  if (sigsetjmp(recovery, 1) == 0) {
    ((void (*)(void))&three)();
    CHECK(0);
  }
  if (sigsetjmp(recovery, 1) == 0) {
    void (*volatile pointer)(void) = (void (*)(void))&three;
    pointer();
    CHECK(0);
  }
  FAILS(syscall(SYS_rt_sigaction, SIGUSR1, 8, 0, 8), EFAULT);

  // The child resets each handler, in its parent's memory.
  handle(SIGALRM, on_tick);
  pid_t child;
  CHECK(posix_spawn(&child, argv[0], NULL, NULL, (char *[]){argv[0], "child", NULL}, environ) == 0);
  CHECK(end_of(child) == 0);

  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL) == 0);
  while (ticks < 100)
    CHECK(churn(100000) == 600000);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){}, NULL) == 0);

  pthread_t thread;
  void *result;
  CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL) == 0 && usleep(20000) == 0);
  CHECK(pthread_cancel(thread) == 0 && pthread_join(thread, &result) == 0);
  CHECK(result == PTHREAD_CANCELED && cleanups == 1);
}
