// Does one of the things that a translated program cannot, or that take the runtime's help.
#include "../support/check.h"

#include <dlfcn.h>
#include <sys/mman.h>

// Its second instruction is an entry that only arithmetic reaches.
long two_steps(long);
__asm__(".text; two_steps: inc %rdi; lea 1(%rdi), %rax; ret");

int main(int, char **argv) {
  if (!strcmp(argv[1], "hidden-entry")) {
    volatile long distance = 3;
    printf("%ld\n", ((long (*)(long))((char *)two_steps + distance))(41));
  } else if (!strcmp(argv[1], "generate")) {
    FAILS(mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), EACCES);
  } else if (!strcmp(argv[1], "reserve")) {
    FAILS(mmap(NULL, 8L << 30, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
  } else {
    for (int round = 0; round < 2; round++) {
      void *library = dlopen(argv[1], RTLD_LAZY);
      CHECK(library);
      int (*count)(double) = (int (*)(double))dlsym(library, "count");
      printf("%d", count(1.5));
      printf("%d", count(2.5));
      CHECK(dlclose(library) == 0);
    }
  }
}
