// Meets each kind of exception that a CPU with only SGX1 treats in its own way.
#include "../support/check.h"

#include <setjmp.h>
#include <sys/mman.h>

static sigjmp_buf recover;

static void leave(int signal) { siglongjmp(recover, signal); }

#define RAISES(expected, ...)                                                                                          \
  do {                                                                                                                 \
    int raised = sigsetjmp(recover, 1);                                                                                \
    if (!raised) {                                                                                                     \
      __VA_ARGS__;                                                                                                     \
    }                                                                                                                  \
    CHECK(raised == (expected));                                                                                       \
  } while (0)

int main(void) {
  static char *volatile pointer;
  signal(SIGSEGV, leave);
  signal(SIGTRAP, leave);
  // The enclave learns of a failed bound check from the CPU, and of a page fault only from the host.
  RAISES(SIGSEGV, *pointer = 1);
  pointer = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(mprotect(pointer, 4096, PROT_NONE) == 0);
  RAISES(SIGSEGV, *pointer = 1);
  RAISES(SIGTRAP, __asm__ volatile("int3"));
  puts("contained");
}
