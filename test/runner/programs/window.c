// All memory lies below 4 GiB, most of that can be had, and none of it can be made executable.
#include "../../support/check.h"

#include <pthread.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define MIB (1UL << 20)
#define IN_WINDOW(pointer) CHECK((uintptr_t)(pointer) >> 32 == 0)

static void *nothing(void *argument) { return argument; }

static char *map(size_t size) { return mmap(0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); }

int main(int count, char **arguments) {
  IN_WINDOW(arguments[0]);
  IN_WINDOW(environ[0]);
  IN_WINDOW(getauxval(AT_RANDOM));
  CHECK(strcmp((char *)getauxval(AT_EXECFN), arguments[0]) == 0);
  CHECK(memcmp((char *)getauxval(AT_PHDR) - 64, "\177ELF", 4) == 0);

  char *heap = (char *)syscall(SYS_brk, 0);
  CHECK((char *)syscall(SYS_brk, heap + MIB) == heap + MIB);
  heap[MIB - 1] = 1;
  CHECK((char *)syscall(SYS_brk, heap) == heap);

  char *moved = map(MIB);
  *moved = 42;
  IN_WINDOW(moved = mremap(moved, MIB, 64 * MIB, MREMAP_MAYMOVE));
  CHECK(*moved == 42);
  FAILS(mprotect(moved, MIB, PROT_READ | PROT_EXEC), EACCES);
  FAILS(mmap(0, MIB, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), EACCES);

  size_t total = 0;
  char *block, *last = 0;
  for (; (block = map(MIB)) != MAP_FAILED; last = block, total += MIB)
    IN_WINDOW(block);
  CHECK(errno == ENOMEM && total > 3584 * MIB);

  // What a thread or a child of vfork has used is used again.
  CHECK(munmap(last, MIB) == 0);
  for (int round = 0; round < 200; round++) {
    pthread_t thread;
    CHECK(pthread_create(&thread, 0, nothing, 0) == 0 && pthread_join(thread, 0) == 0);
    pid_t child = vfork();
    if (child == 0)
      _exit(3);
    CHECK(child > 0 && end_of(child) == 3);
  }
}
