// Every mapping holds its contents from the start, so none of this needs a page to fault.
#include "../../support/check.h"

#include <fcntl.h>
#include <stdbool.h>
#include <sys/mman.h>

#define PAGE 4096
// More than the LibOS reads at a time.
#define SIZE (300 * PAGE)
#define WRITABLE (PROT_READ | PROT_WRITE)

static _Alignas(PAGE) struct {
  void *self;
  char rest[PAGE];
} initialised = {&initialised, "kept"};

static char *map(size_t size, int rights, int flags, int file) {
  char *memory = mmap(NULL, size, rights, flags, file, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

static bool holds(const volatile char *memory, size_t size, char value) {
  for (size_t i = 0; i < size; i += 512)
    if (memory[i] != value)
      return false;
  return true;
}

static char byte_of(int file, off_t offset) {
  char byte;
  CHECK(pread(file, &byte, 1, offset) == 1);
  return byte;
}

static void check_anonymous_memory(void) {
  char *memory = map(SIZE, WRITABLE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
  memset(memory, 'a', SIZE);
  CHECK(madvise(memory + PAGE, SIZE - PAGE, MADV_DONTNEED) == 0 && holds(memory + PAGE, SIZE - PAGE, 0));
  memset(memory, 'b', SIZE);
  CHECK(munmap(memory + PAGE, SIZE - PAGE) == 0);
  CHECK(mremap(memory, PAGE, SIZE, 0) == memory && memory[0] == 'b' && holds(memory + PAGE, SIZE - PAGE, 0));
  memset(memory, 'c', SIZE);
  CHECK(mmap(memory, SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == memory);
  CHECK(mprotect(memory, SIZE, WRITABLE) == 0 && holds(memory, SIZE, 0));
  memory[0] = 'd';
  char *moved = mremap(memory, PAGE, 2 * PAGE, MREMAP_MAYMOVE);
  CHECK(moved != MAP_FAILED && moved != memory && moved[0] == 'd' && moved[PAGE] == 0);
  CHECK(munmap(memory + PAGE, SIZE - PAGE) == 0);
}

static void check_files(void) {
  int file = open("mapped", O_RDWR | O_CREAT, 0600);
  CHECK(pwrite(file, "first", 5, 0) == 5 && pwrite(file, "last", 4, SIZE - 4) == 4);
  volatile char *private = map(SIZE, WRITABLE, MAP_PRIVATE, file);
  CHECK(private[0] == 'f' && private[SIZE - 1] == 't');
  private[0] = 'p';
  CHECK(madvise((char *)private, PAGE, MADV_DONTNEED) == 0 && private[0] == 'f' && munmap((char *)private, SIZE) == 0);

  volatile char *shared = map(SIZE + PAGE, PROT_READ, MAP_SHARED, file);
  CHECK(pwrite(file, "w", 1, 1) == 1 && shared[1] == 'w');
  CHECK(mprotect((char *)shared, SIZE + PAGE, WRITABLE) == 0);
  shared[2] = 's';
  CHECK(byte_of(file, 2) == 's');
  // The file grows into the mapping, and shrinks out of it.
  CHECK(ftruncate(file, SIZE + PAGE) == 0);
  shared[SIZE] = 'g';
  CHECK(byte_of(file, SIZE) == 'g');
  CHECK(ftruncate(file, 1) == 0 && ftruncate(file, SIZE) == 0 && shared[0] == 'f' && shared[1] == 0);
  CHECK(shared[SIZE - 1] == 0 && byte_of(file, SIZE - 1) == 0);
}

int main(void) {
  check_anonymous_memory();
  check_files();
  void *volatile *self = &initialised.self;
  *self = NULL;
  CHECK(madvise(&initialised, PAGE, MADV_DONTNEED) == 0 && *self == &initialised);
}
