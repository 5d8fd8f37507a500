// `cpuid`. Code for a feature that the LibOS never reports is assembled into traps, so the runner must not report it
// either. The answers are those of libos/trusted/kernel/src/syscall/cpu.rs, less what this CPU lacks.

#include "runner.h"

#include <cpuid.h>

struct answer {
  uint32_t eax, ebx, ecx, edx;
};

static int has_adx(void) {
  struct answer real;
  __cpuid_count(7, 0, real.eax, real.ebx, real.ecx, real.edx);
  return real.ebx & bit_ADX;
}

static struct answer describe_cache(uint32_t index) {
  static const struct {
    uint32_t kind, level, ways, sets;
  } caches[] = {{1, 1, 8, 64}, {2, 1, 8, 64}, {3, 2, 16, 1024}, {3, 3, 16, 16384}};
  if (index >= sizeof caches / sizeof *caches)
    return (struct answer){};
  return (struct answer){caches[index].kind | caches[index].level << 5 | 1 << 8, (caches[index].ways - 1) << 22 | 63,
                         caches[index].sets - 1, 0};
}

static struct answer describe(uint32_t leaf, uint32_t subleaf) {
  enum { X87_SSE_AVX = 7, XSAVE_SIZE = 832, HASWELL = 0x306C0, SKYLAKE = 0x506E0 };
  struct answer real;
  __cpuid_count(leaf, subleaf, real.eax, real.ebx, real.ecx, real.edx);
  switch (leaf) {
  case 0:
    return (struct answer){0xD, signature_INTEL_ebx, signature_INTEL_ecx, signature_INTEL_edx};
  case 1:
    return (struct answer){
        has_adx() ? SKYLAKE : HASWELL, 8 << 8,
        real.ecx & (bit_SSE3 | bit_PCLMUL | bit_SSSE3 | bit_FMA | bit_CMPXCHG16B | bit_SSE4_1 | bit_SSE4_2 | bit_MOVBE |
                    bit_POPCNT | bit_AES | bit_XSAVE | bit_OSXSAVE | bit_AVX | bit_F16C | bit_RDRND),
        real.edx & (bit_FPU | bit_TSC | bit_CX8 | bit_CMOV | bit_MMX | bit_FXSR | bit_SSE | bit_SSE2)};
  case 2:
    return (struct answer){.eax = 0xFF01};
  case 4:
    return describe_cache(subleaf);
  case 7:
    return (struct answer){.ebx = subleaf ? 0 : real.ebx & (bit_BMI | bit_AVX2 | bit_BMI2 | bit_ADX | bit_SHA)};
  case 0xD:
    return subleaf ? (struct answer){} : (struct answer){X87_SSE_AVX, XSAVE_SIZE, XSAVE_SIZE, 0};
  case 0x80000000:
    return (struct answer){.eax = 0x80000006};
  case 0x80000001:
    enum { SYSCALL = 1 << 11, NX = 1 << 20, RDTSCP = 1 << 27 };
    return (struct answer){.ecx = real.ecx & (bit_LAHF_LM | bit_LZCNT),
                           .edx = real.edx & (SYSCALL | NX | RDTSCP | bit_LM)};
  case 0x80000006:
    return (struct answer){.ecx = 1024 << 16 | 8 << 12 | 64};
  default:
    return (struct answer){};
  }
}

void emulate_cpuid(struct registers *registers) {
  struct answer answer = describe(registers->rbx, registers->rdx);
  registers->rax = answer.eax;
  registers->rbx = answer.ebx;
  registers->rcx = answer.ecx;
  registers->rdx = answer.edx;
}
