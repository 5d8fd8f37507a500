// A process reaches exactly the shared pages that it has mapped, with their rights, to the byte.
#include "sharing.h"

typedef volatile struct {
  uint64_t value;
} __attribute__((packed)) word;

// One instruction each, so that the later calls find it redirected.
__attribute__((noinline)) static uint64_t load(char *at) { return ((word *)at)->value; }
__attribute__((noinline)) static void store(char *at, uint64_t value) { ((word *)at)->value = value; }

static void fill(char *at, long size) { __asm__ volatile("rep stosb" : "+D"(at), "+c"(size) : "a"(7) : "memory"); }

int main(void) {
  int file = memory_file(4 * PAGE);
  char *all = map(4 * PAGE, RW, MAP_SHARED, file, 0), *view = map(4 * PAGE, RW, MAP_SHARED, file, 0);
  store(view + PAGE - 3, 0x1122334455667788);
  CHECK(load(all + PAGE - 3) == 0x1122334455667788);

  CHECK(munmap(view + PAGE, PAGE) == 0 && mprotect(view + 3 * PAGE, PAGE, PROT_READ) == 0);
  store(view + PAGE - 8, 1);
  FAULTS(SIGSEGV, SEGV_MAPERR, view + PAGE, load(view + PAGE - 7));
  FAULTS(SIGSEGV, SEGV_MAPERR, view + PAGE, store(view + PAGE - 1, 0));
  FAULTS(SIGSEGV, SEGV_MAPERR, view + 2 * PAGE - 1, load(view + 2 * PAGE - 1));
  FAULTS(SIGSEGV, SEGV_ACCERR, view + 3 * PAGE, store(view + 3 * PAGE, 0));
  FAULTS(SIGSEGV, SEGV_ACCERR, view + 3 * PAGE, store(view + 3 * PAGE - 4, -1));
  CHECK(load(all + PAGE - 8) == 1 && load(all + PAGE) == 0x1122334455 && load(view + 3 * PAGE - 4) == 0);
  FAULTS(SIGSEGV, SEGV_ACCERR, view + 3 * PAGE, fill(view + 3 * PAGE - 100, 200));
  CHECK(all[3 * PAGE - 1] == 7 && all[3 * PAGE] == 0);

  // System calls stop at the same places.
  int ends[2];
  CHECK(pipe(ends) == 0 && write(ends[1], view + PAGE - 8, 8) == 8);
  FAILS(write(ends[1], view + PAGE, 1), EFAULT);
  FAILS(read(ends[0], view + 3 * PAGE, 8), EFAULT);

  CHECK(mprotect(view + 3 * PAGE, PAGE, PROT_NONE) == 0);
  FAULTS(SIGSEGV, SEGV_ACCERR, view + 3 * PAGE, load(view + 3 * PAGE));
  CHECK(mprotect(view + 3 * PAGE, PAGE, RW) == 0);
  store(view + 3 * PAGE, 9);
  CHECK(load(all + 3 * PAGE) == 9);

  // A private page in a shared range is private, and a cut file ends in SIGBUS for all.
  map_at(view + 2 * PAGE, PAGE, RW, MAP_PRIVATE | MAP_ANON, -1, 0);
  store(view + 2 * PAGE, 5);
  CHECK(load(all + 2 * PAGE) == 0 && ftruncate(file, 3 * PAGE + 4) == 0 && load(view + 3 * PAGE) == 9);
  CHECK(ftruncate(file, 3 * PAGE) == 0);
  FAULTS(SIGBUS, BUS_ADRERR, view + 3 * PAGE + 8, load(view + 3 * PAGE + 8));
  FAULTS(SIGBUS, BUS_ADRERR, all + 3 * PAGE, store(all + 3 * PAGE - 2, 0));
  CHECK(ftruncate(file, 4 * PAGE) == 0 && load(view + 3 * PAGE) == 0);

  // A descriptor that cannot write gives a view that never can.
  char path[32];
  sprintf(path, "/proc/self/fd/%d", file);
  char *read_only = map(PAGE, PROT_READ, MAP_SHARED, open(path, O_RDONLY), 0);
  FAILS(mprotect(read_only, PAGE, RW), EACCES);

  // A large mapping is whole, and can be mapped again and moved.
  long size = 5 << 20;
  char *large = map_shared(size), *again = mremap(large, 0, size, MREMAP_MAYMOVE);
  CHECK(again != MAP_FAILED);
  CHECK(IN_CHILD(for (long at = 1 << 20; at < size; at += 1 << 20) store(large + at - 4, at << 8 | 1)) == 0);
  char *moved = mremap(again, size, size, MREMAP_MAYMOVE | MREMAP_FIXED, map(size, 0, MAP_PRIVATE | MAP_ANON, -1, 0));
  for (long at = 1 << 20; at < size; at += 1 << 20)
    CHECK(load(moved + at - 4) == (uint64_t)(at << 8 | 1));
  CHECK(madvise(large, size, MADV_DONTNEED) == 0 && load(large + (1 << 20) - 4) != 0);

  // A constant address has an encoding of its own.
  volatile int *constant = (int *)0x70000000;
  map_at((char *)constant, PAGE, RW, MAP_SHARED | MAP_ANON, -1, 0);
  CHECK(IN_CHILD(*constant = 2) == 0 && *constant == 2);
}
