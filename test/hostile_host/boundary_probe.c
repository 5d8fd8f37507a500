// Does what a host that attacks the enclave's boundary hopes to disturb, and prints what it sees. It handles no signal
// but those that it causes, so a made-up exception kills it.
#include "../support/check.h"

#include <cpuid.h>
#include <fenv.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <xmmintrin.h>

static sigjmp_buf after_mark;

static void leave_mark(int signal) { siglongjmp(after_mark, 1); }

// The host can see this, and steps through everything from one mark to the next.
static void mark(void) {
  signal(SIGILL, leave_mark);
  if (!sigsetjmp(after_mark, 1))
    __builtin_trap();
  signal(SIGILL, SIG_DFL);
}

static unsigned short x87_control_word(void) {
  unsigned short word;
  __asm__ volatile("fnstcw %0" : "=m"(word));
  return word;
}

// Taking a right from a page takes a host call, which the LibOS makes with this thread's x87 registers in the CPU.
static void keep_secrets_across_a_host_call(char *page) {
  CHECK(fesetround(FE_UPWARD) == 0);
  unsigned int mxcsr = _mm_getcsr();
  unsigned short control_word = x87_control_word();

  long double secret = 1234.5L, kept;
  register __m128 vector __asm__("xmm9") = _mm_set1_ps(6789);
  long result = SYS_mprotect;
  __asm__ volatile("fldt %3; syscall; fstpt %1"
                   : "+a"(result), "=m"(kept), "+x"(vector)
                   : "m"(secret), "D"(page), "S"(4096), "d"(PROT_READ)
                   : "rcx", "r11", "memory");
  CHECK(result == 0 && kept == secret && vector[3] == 6789);
  CHECK(_mm_getcsr() == mxcsr && x87_control_word() == control_word);
  CHECK(fesetround(FE_TONEAREST) == 0);
}

// Each call reads the runtime page, and each return uses the virtual CPU's block.
static unsigned long step(unsigned long value) { return value * 6364136223846793005UL + 1; }

static unsigned long spin(long rounds) {
  static unsigned long (*volatile function)(unsigned long) = step;
  unsigned long value = 0;
  while (rounds--)
    value = function(value);
  return value;
}

int main(int count, char **arguments, char **environment) {
  CHECK(_mm_getcsr() == 0x1F80 && x87_control_word() == 0x37F);
  char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  *page = 1;
  mark();
  keep_secrets_across_a_host_call(page);
  mark();

  printf("spin: %lx\n", spin(atol(arguments[1])));
  for (unsigned int leaf = 0, words[4]; leaf <= 7; leaf++) {
    __cpuid_count(leaf, 0, words[0], words[1], words[2], words[3]);
    printf("cpuid %u: %x %x %x %x\n", leaf, words[0], words[1], words[2], words[3]);
  }
  while (*environment)
    puts(*environment++);
}
