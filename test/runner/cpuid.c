// Prints all that `cpuid` says.
#include <cpuid.h>
#include <stdio.h>

int main(void) {
  for (unsigned leaf = 0; leaf < 0x80000020; leaf = leaf == 0x30 ? 0x80000000 : leaf + 1)
    for (unsigned subleaf = 0; subleaf < 5; subleaf++) {
      unsigned a, b, c, d;
      __cpuid_count(leaf, subleaf, a, b, c, d);
      printf("%x.%x: %08x %08x %08x %08x\n", leaf, subleaf, a, b, c, d);
    }
}
