// Gives the fuzz target each input on standard input, after its length, and prints how often each function succeeded.
#include "../support/check.h"

int LLVMFuzzerInitialize(int *count, char ***words);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
extern unsigned long successes[6];

int main(int count, char **words) {
  LLVMFuzzerInitialize(&count, &words);
  static uint8_t bytes[1 << 16];
  for (uint16_t size; fread(&size, sizeof size, 1, stdin) == 1;) {
    CHECK(fread(bytes, 1, size, stdin) == size);
    LLVMFuzzerTestOneInput(bytes, size);
  }
  for (int i = 0; i < 6; i++)
    printf("%lu\n", successes[i]);
}
