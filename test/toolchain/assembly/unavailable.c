// libos only: the CPU of the host may have these extensions
/* Code for an extension that cpuid does not report builds, is passed over, and gives SIGILL if it runs. */
#include "signals.h"

#include <cpuid.h>
#include <immintrin.h>

static void avx512(void) { __asm__ volatile("vpternlogd $0, %zmm0, %zmm0, %zmm0"); }
static void xop(void) { __asm__ volatile("vprotd $14, %xmm4, %xmm5"); }
static void vaes(void) { __asm__ volatile("vaesenc %ymm0, %ymm0, %ymm0"); }
static void padlock(void) { __asm__ volatile(".byte 0xF3, 0x0F, 0xA6, 0xE0"); }
static void tsx(void) { __asm__ volatile("xbegin 1f\n1: xend"); }

static int numbers[16] = {1, 2, 3};

__attribute__((target("avx512f"), noinline)) static int wide_sum(void) {
  return _mm512_reduce_add_epi32(_mm512_loadu_si512(numbers));
}

__attribute__((target("adx"), noinline)) static long add_with_adx(long a, long b) {
  __asm__("clc; adcx %1, %0" : "+r"(a) : "r"(b) : "cc");
  return a;
}

int main(void) {
  __asm__("" : : "r"(numbers) : "memory");
  CHECK(!__builtin_cpu_supports("avx512f") && !__builtin_cpu_supports("xop") && !__builtin_cpu_supports("vpclmulqdq"));
  CHECK(SIGNAL_FROM(numbers[0] = wide_sum()) == SIGILL);
  void (*const all[])(void) = {avx512, xop, vaes, padlock, tsx};
  for (size_t i = 0; i < sizeof all / sizeof *all; i++)
    CHECK(SIGNAL_FROM(all[i]()) == SIGILL);

  /* What cpuid does report works. */
  unsigned a, b, c, d;
  __cpuid_count(7, 0, a, b, c, d);
  CHECK(!(b & bit_ADX) || add_with_adx(2, 3) == 5);
  if (b & bit_SHA)
    __asm__ volatile("sha256msg1 %%xmm0, %%xmm0" : : : "xmm0");
}
