// A fault gives Linux's signal, code and address, though the CPU tells the enclave of no page fault and of no address.
#include "../../support/check.h"

#include <setjmp.h>
#include <sys/mman.h>
#include <xmmintrin.h>

#define PAGE 4096

static sigjmp_buf recovery;
static siginfo_t seen;

static void recover(int signal, siginfo_t *info, void *context) {
  seen = *info;
  siglongjmp(recovery, 1);
}

static void allow_and_retry(int signal, siginfo_t *info, void *context) {
  CHECK(mprotect((void *)((uintptr_t)info->si_addr & -PAGE), PAGE, PROT_READ | PROT_WRITE) == 0);
}

static void handle(int signal, void (*handler)(int, siginfo_t *, void *)) {
  CHECK(sigaction(signal, &(struct sigaction){.sa_sigaction = handler, .sa_flags = SA_SIGINFO | SA_ONSTACK}, NULL) ==
        0);
}

#define FAULTS(statement, signal, code)                                                                                \
  do {                                                                                                                 \
    seen = (siginfo_t){0};                                                                                             \
    if (!sigsetjmp(recovery, 1))                                                                                       \
      statement;                                                                                                       \
    CHECK(seen.si_signo == (signal) && seen.si_code == (code));                                                        \
  } while (0)

#define FAULTS_AT(statement, code, address)                                                                            \
  do {                                                                                                                 \
    FAULTS(statement, SIGSEGV, code);                                                                                  \
    CHECK(seen.si_addr == (void *)(address));                                                                          \
  } while (0)

static __attribute__((noinline)) void store(volatile char *address) { *address = 1; }
static __attribute__((noinline)) void load_word(volatile void *address) { *(volatile long *)address; }
static __attribute__((noinline)) void load_aligned(volatile void *address) { *(volatile __m128 *)address; }
static __attribute__((noinline)) void call(void *address) { ((void (*volatile)(void))address)(); }

static int recurse(volatile int *caller) {
  volatile int frame[100] = {*caller};
  return recurse(frame) + frame[1];
}

int main(void) {
  static char stack[32 << 10];
  static const char constant[] = "constant";
  static volatile int zero, one = 1;
  CHECK(sigaltstack(&(stack_t){.ss_sp = stack, .ss_size = sizeof stack}, NULL) == 0);
  handle(SIGSEGV, recover);
  handle(SIGFPE, recover);
  handle(SIGILL, recover);
  char *volatile pages = mmap(NULL, 3 * PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *volatile wild =
                                                                                                  (char *)24;
  CHECK(munmap(pages + PAGE, PAGE) == 0);

  FAULTS_AT(store(wild), SEGV_MAPERR, wild);
  FAULTS_AT(call(wild), SEGV_MAPERR, wild);
  FAULTS_AT(call(pages), SEGV_ACCERR, pages);
  FAULTS_AT(store(pages + 123), SEGV_ACCERR, pages + 123);
  FAULTS_AT(store(pages + PAGE + 45), SEGV_MAPERR, pages + PAGE + 45);
  FAULTS_AT(load_word(pages + PAGE - 3), SEGV_MAPERR, pages + PAGE);
  wild = (char *)constant + 2;
  FAULTS_AT(store(wild), SEGV_ACCERR, wild);
  wild = (char *)call;
  FAULTS_AT(store(wild), SEGV_ACCERR, wild);
  wild = (char *)(1ul << 63);
  FAULTS_AT(store(wild), SI_KERNEL, 0);
  FAULTS_AT(load_aligned(pages + 1), SI_KERNEL, 0);
  FAULTS(recurse(&zero), SIGSEGV, SEGV_MAPERR);
  FAULTS(zero = (one + 6) / zero, SIGFPE, FPE_INTDIV);
  FAULTS(__builtin_trap(), SIGILL, ILL_ILLOPN);

  handle(SIGSEGV, allow_and_retry);
  store(pages + 9);
  CHECK(pages[9] == 1);
}
