/* Memory that free has given back comes again as zeros, to malloc and to mmap, and is not a child's. */
#include "../../support/check.h"
#include <sys/mman.h>

enum { ROUNDS = 1000, SIZE = 256 << 10 };

static void check_zero_and_soil(char *memory) {
  CHECK(memory != NULL && memory != MAP_FAILED);
  CHECK(memory[0] == 0 && memcmp(memory, memory + 1, SIZE - 1) == 0);
  memset(memory, 1, SIZE);
}

static void churn(int rounds) {
  for (int round = 0; round < rounds; round++) {
    char *volatile block = calloc(1, SIZE);
    check_zero_and_soil(block);
    free(block);
  }
}

int main(void) {
  churn(ROUNDS);
  CHECK(IN_CHILD(churn(2)) == 0);

  char *mapped = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  check_zero_and_soil(mapped);
  CHECK(munmap(mapped, SIZE) == 0 && IN_CHILD(*(volatile char *)mapped = 1) == -SIGSEGV);
}
