// The rarer calls on mappings and futexes.
#include "calls.h"

#include <sys/mman.h>

enum { POPULATE_READ = 22, POPULATE_WRITE = 23, FUTEX_WAITV = 449, WORD = 2, FUTEX_WAKE = 1, FUTEX_REQUEUE = 3 };

static char *map(int flags, int fd) {
  char *pages = mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, flags | (fd < 0 ? MAP_ANONYMOUS : 0), fd, 0);
  CHECK(pages != MAP_FAILED);
  return pages;
}

static void removing(void) {
  int fd = memfd_create("holes", MFD_ALLOW_SEALING);
  CHECK(ftruncate(fd, 3 * PAGE) == 0);
  for (int kind = 0; kind < 4; kind++) {
    char *pages = memset(map(MAP_SHARED, kind & 1 ? fd : -1), 1, 3 * PAGE);
    CHECK((kind & 2 ? IN_CHILD(CHECK(madvise(pages + PAGE, PAGE, MADV_REMOVE) == 0))
                    : madvise(pages + PAGE, PAGE, MADV_REMOVE)) == 0);
    CHECK(!(kind & 1) || lseek(fd, 0, SEEK_HOLE) == PAGE);
    CHECK(pages[PAGE - 1] == 1 && pages[PAGE] == 0 && pages[2 * PAGE - 1] == 0 && pages[2 * PAGE] == 1);
    CHECK(munmap(pages, 3 * PAGE) == 0);
  }
  FAILS(madvise(map(MAP_PRIVATE, -1), PAGE, MADV_REMOVE), EINVAL);
  FAILS(madvise(map(MAP_PRIVATE, fd), PAGE, MADV_REMOVE), EACCES);
  char *readable = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open(FORMAT("/proc/self/fd/%d", fd), O_RDONLY), 0);
  FAILS(madvise(readable, PAGE, MADV_REMOVE), EACCES);
  char *writable = map(MAP_SHARED, fd);
  CHECK(fcntl(fd, F_ADD_SEALS, F_SEAL_FUTURE_WRITE) == 0);
  FAILS(madvise(writable, PAGE, MADV_REMOVE), EPERM);
  CHECK(*readable == 1);
}

static void populating(void) {
  unsigned char resident[3];
  char *pages = map(MAP_PRIVATE, -1);
  CHECK(madvise(pages, 3 * PAGE, POPULATE_WRITE) == 0 && mincore(pages, 3 * PAGE, resident) == 0);
  CHECK(resident[0] & resident[1] & resident[2] & 1);
  CHECK(mprotect(pages, PAGE, PROT_READ) == 0 && madvise(pages, PAGE, POPULATE_READ) == 0);
  FAILS(madvise(pages, PAGE, POPULATE_WRITE), EINVAL);
  CHECK(munmap(pages + PAGE, PAGE) == 0);
  FAILS(madvise(pages, 3 * PAGE, POPULATE_READ), ENOMEM);
  FAILS(madvise(map(MAP_SHARED, memfd_create("empty", 0)), PAGE, POPULATE_READ), EFAULT);
}

static void rearranging(void) {
  int fd = memfd_create("letters", 0);
  for (int page = 0; page < 3; page++)
    CHECK(pwrite(fd, &"abc"[page], 1, page * PAGE) == 1);
  char *pages = map(MAP_SHARED, fd);
  CHECK(remap_file_pages(pages, PAGE, 0, 2, 0) == 0 && pages[0] == 'c' && pages[PAGE] == 'b');
  pages[0] = 'x';
  CHECK(((volatile char *)pages)[2 * PAGE] == 'x');
  CHECK(remap_file_pages(pages, 2 * PAGE, 0, 0, 0) == 0 && pages[0] == 'a' && pages[PAGE] == 'b');
  FAILS(remap_file_pages(pages, PAGE, PROT_READ, 0, 0), EINVAL);
  FAILS(remap_file_pages(map(MAP_PRIVATE, fd), PAGE, 0, 0, 0), EINVAL);
  char *readable = mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open(FORMAT("/proc/self/fd/%d", fd), O_RDONLY), 0);
  FAILS(remap_file_pages(readable, PAGE, 0, 1, 0), EINVAL);
}

static void refusals(void) {
  char *pages = map(MAP_PRIVATE, -1);
  FAILS(mmap(NULL, 0, PROT_READ, MAP_SHARED, open("/dev/zero", O_WRONLY), 0), EINVAL);
  FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED_VALIDATE | 1 << 10, memfd_create("any", 0), 0), EOPNOTSUPP);
  FAILS(mprotect(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, open("/dev/zero", O_RDONLY), 0), PAGE, PROT_WRITE), EACCES);
  CHECK(mlock(pages, PAGE) == 0 && mprotect(pages + PAGE, PAGE, PROT_NONE) == 0);
  FAILS(msync(pages, PAGE, MS_INVALIDATE), EBUSY);
  FAILS(syscall(SYS_futex, pages + PAGE, FUTEX_WAKE, 1), EFAULT);
  FAILS(syscall(SYS_futex, pages, FUTEX_REQUEUE, 1, 1, pages + PAGE), EFAULT);
}

static void several_futexes(void) {
  uint32_t *words = (uint32_t *)map(MAP_SHARED, -1), own = 0;
  uint64_t list[][3] = {{0, (uintptr_t)&own, WORD | 128}, {0, (uintptr_t)words, WORD}, {0, (uintptr_t)&words[1], WORD}};
  FAILS(syscall(FUTEX_WAITV, list, 3, 0, &(struct timespec){0}, CLOCK_MONOTONIC), ETIMEDOUT);
  FAILS(syscall(FUTEX_WAITV, list, 129, 0, NULL, 0), EINVAL);
  FAILS(syscall(FUTEX_WAITV, list, 3, 0, &(struct timespec){0}, CLOCK_TAI), EINVAL);
  pid_t waiter = CHILD(CHECK(syscall(FUTEX_WAITV, list, 3, 0, NULL, 0) == 2));
  while (syscall(SYS_futex, &words[1], FUTEX_WAKE, 1) == 0)
    usleep(1000);
  CHECK(end_of(waiter) == 0);
  words[1] = 1;
  FAILS(syscall(FUTEX_WAITV, list, 3, 0, NULL, 0), EAGAIN);
  CHECK(syscall(SYS_futex, words, FUTEX_WAKE, 1) == 0);
}

int main(void) {
  RUN(removing);
  RUN(populating);
  RUN(rearranging);
  RUN(refusals);
  RUN(several_futexes);
}
