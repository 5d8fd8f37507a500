/* Neither a store to a shared mapping nor a write to its file is lost to what another thread does meanwhile. */
#include "../../support/check.h"
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <sys/mman.h>

enum { PAGE = 4096, PAGES = 8, SIZE = PAGES * PAGE, RW = PROT_READ | PROT_WRITE, ELSEWHERE = 800, MILLISECONDS = 150 };

static volatile long *map;
static volatile long passes;
static volatile int stop;
static int fd;

/* A store that faults is made again, once the mapping is back. */
static void on_fault(int signal) { sched_yield(); }

static void *store(void *unused) {
  for (; !stop; passes++)
    for (int page = 0; page < PAGES; page++)
      map[page * PAGE / sizeof(long)]++;
  return NULL;
}

static void *write_and_read(void *unused) {
  for (long value = 1, seen; !stop; value++) {
    CHECK(pwrite(fd, &value, sizeof value, ELSEWHERE) == sizeof value);
    CHECK(pread(fd, &seen, sizeof seen, ELSEWHERE) == sizeof seen && seen == value);
  }
  return NULL;
}

static void map_again(void) { CHECK(mmap((void *)map, SIZE, RW, MAP_SHARED | MAP_FIXED, fd, 0) == map); }
static void discard(void) { CHECK(madvise((void *)map, SIZE, MADV_DONTNEED) == 0); }
static void unmap(void) {
  CHECK(munmap((void *)map, SIZE) == 0);
  map_again();
}
static void protect(void) {
  CHECK(mprotect((void *)map, SIZE, PROT_READ) == 0 && mprotect((void *)map, SIZE, RW) == 0);
}
static void punch(void) { CHECK(fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, PAGE + ELSEWHERE, 9) == 0); }
static void resize(void) { CHECK(ftruncate(fd, SIZE - 9) == 0 && ftruncate(fd, SIZE) == 0); }
static void write_back(void) { CHECK(msync((void *)map, SIZE, MS_ASYNC) == 0); }
static void synchronize(void) { CHECK(msync((void *)map, SIZE, MS_SYNC) == 0); }

static void move(void) {
  void *aside = (char *)map + SIZE;
  CHECK(mremap((void *)map, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, aside) == aside);
  CHECK(mremap(aside, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, map) == map);
}

static void race(void (*change)(void)) {
  CHECK((fd = memfd_create("counters", 0)) >= 0 && ftruncate(fd, SIZE) == 0);
  CHECK((map = mmap(NULL, 2 * SIZE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
  map_again();
  passes = stop = 0;
  pthread_t threads[2];
  CHECK(pthread_create(&threads[0], NULL, store, NULL) == 0);
  CHECK(pthread_create(&threads[1], NULL, write_and_read, NULL) == 0);
  while (passes == 0)
    sched_yield();
  for (long end = milliseconds_on(CLOCK_MONOTONIC) + MILLISECONDS; milliseconds_on(CLOCK_MONOTONIC) < end;)
    change();
  stop = 1;
  CHECK(pthread_join(threads[0], NULL) == 0 && pthread_join(threads[1], NULL) == 0);
  CHECK(munmap((void *)map, 2 * SIZE) == 0);
  for (long page = 0, count; page < PAGES; page++)
    CHECK(pread(fd, &count, sizeof count, page * PAGE) == sizeof count && count == passes);
}

int main(void) {
  signal(SIGSEGV, on_fault);
  void (*changes[])(void) = {map_again, discard, unmap, protect, punch, resize, write_back, synchronize, move};
  for (size_t index = 0; index < sizeof changes / sizeof *changes; index++)
    race(changes[index]);
  // A page of the fixed pool is open for only a moment before it is filled.
  for (int round = 0; round < 5; round++)
    race(unmap);
}
