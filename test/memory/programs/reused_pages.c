/* Whatever an address held before, each new mapping shows its own contents and has its own rights. */
#include "../../support/check.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>

enum { PAGE = 4096, PAGES = 80, SIZE = PAGES * PAGE, RW = PROT_READ | PROT_WRITE };

static volatile char *memory;
static volatile int stop;
static int fd;

static void check_all(char expected) {
  for (int offset = 0; offset < SIZE; offset += PAGE)
    CHECK(memory[offset] == expected && memory[offset + PAGE - 1] == expected);
}

/* Maps the range in one of six ways, and leaves its mark where it can. */
static void use(int way) {
  int rights = (int[]){PROT_NONE, PROT_READ, RW}[way % 3], is_file = way / 3;
  int flags = MAP_PRIVATE | MAP_FIXED | (is_file ? 0 : MAP_ANONYMOUS);
  CHECK(mmap((char *)memory, SIZE, rights, flags, is_file ? fd : -1, 0) == memory);
  if (rights == PROT_NONE) {
    FAILS(write(fd, (char *)memory, 1), EFAULT);
    CHECK(mprotect((char *)memory, SIZE, rights = RW) == 0);
  }
  for (int round = 0; round < 2; round++) {
    CHECK(round == 0 || madvise((char *)memory, SIZE, MADV_DONTNEED) == 0);
    check_all(is_file ? 'f' : 0);
    if (rights == RW)
      memset((char *)memory, 'm', SIZE);
    else
      FAILS(pread(fd, (char *)memory, 1, 0), EFAULT);
  }
}

static void *watch(void *unused) {
  while (!stop)
    check_all('f');
  return NULL;
}

int main(void) {
  static char contents[SIZE];
  CHECK((fd = open("file", O_RDWR | O_CREAT, 0600)) >= 0 && write(fd, memset(contents, 'f', SIZE), SIZE) == SIZE);
  CHECK((memory = mmap(NULL, SIZE, RW, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0)) != MAP_FAILED);
  for (int pair = 0; pair < 6 * 6; pair++) {
    use(pair / 6);
    CHECK(pair % 5 < 2 || munmap((char *)memory, SIZE) == 0);
    use(pair % 6);
    CHECK(IN_CHILD(use(pair / 6)) == 0);
  }

  /* A page that is freed lazily has its old contents or zeros, until a store. Only private memory can be. */
  for (int round = 0; round < 2; round++) {
    use(2);
    CHECK(madvise((char *)memory, SIZE, MADV_FREE) == 0);
    for (int offset = 0; offset < SIZE; offset += PAGE)
      CHECK(memory[offset] == 0 || memory[offset] == 'm');
    memset((char *)memory, 'n', SIZE);
    check_all('n');
  }
  CHECK(munmap((char *)memory + PAGE, PAGE) == 0);
  FAILS(madvise((char *)memory, 2 * PAGE, MADV_FREE), ENOMEM);
  use(5);
  FAILS(madvise((char *)memory, SIZE, MADV_FREE), EINVAL);

  /* No thread sees a page between its old contents and the file's. */
  pthread_t thread;
  CHECK(mmap((char *)memory, SIZE, PROT_READ, MAP_PRIVATE | MAP_FIXED, fd, 0) == memory);
  CHECK(pthread_create(&thread, NULL, watch, NULL) == 0);
  for (int round = 0; round < 50; round++) {
    CHECK(madvise((char *)memory, SIZE, MADV_DONTNEED) == 0);
    check_all('f');
  }
  stop = 1;
  CHECK(pthread_join(thread, NULL) == 0);
}
