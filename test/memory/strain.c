/* Strains the instance's memory in the way that its first argument names. */
#include "../support/check.h"
#include <fcntl.h>
#include <pthread.h>
#include <setjmp.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

enum { PAGE = 4096, MIB = 1 << 20, RW = PROT_READ | PROT_WRITE };

static char *self;

static volatile char *map(size_t size, int rights) {
  char *memory = mmap(NULL, size, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

static volatile char *map_file(int fd, size_t size) {
  char *memory = mmap(NULL, size, RW, MAP_SHARED, fd, 0);
  CHECK(memory != MAP_FAILED);
  return memory;
}

static volatile char *touched(size_t size) {
  volatile char *memory = map(size, RW);
  for (size_t offset = 0; offset < size; offset += PAGE)
    memory[offset] = 1;
  return memory;
}

static sigjmp_buf refused;

static void on_refusal(int signal) { siglongjmp(refused, 1); }

/* The file system has room for less than the file. Every store up to the refused one must be kept. */
static void fill_disk(const char *path) {
  enum { SIZE = 24 * MIB };
  int fd = open(path, O_RDWR | O_CREAT, 0600);
  CHECK(fd >= 0 && ftruncate(fd, SIZE) == 0);
  volatile char *memory = map_file(fd, SIZE);
  static volatile long stored;
  signal(SIGBUS, on_refusal);
  if (!sigsetjmp(refused, 1))
    for (; stored < SIZE; stored += PAGE)
      memory[stored] = 'x';
  CHECK(MIB < stored && stored < SIZE);
  CHECK(munmap((char *)memory, SIZE) == 0 && fsync(fd) == 0);
  char byte;
  for (long offset = 0; offset <= stored; offset += PAGE)
    CHECK(pread(fd, &byte, 1, offset) == 1 && byte == (offset < stored ? 'x' : 0));
}

/* The host refuses writes to the file's second half. */
static void fail_to_write_back(const char *path) {
  int fd = open(path, O_RDWR);
  off_t size = lseek(fd, 0, SEEK_END);
  for (int by_msync = 0; by_msync < 2; by_msync++) {
    volatile char *memory = map_file(fd, size);
    memory[size - 1] = 'x';
    CHECK(munmap((char *)memory + PAGE, size - PAGE) == 0);
    FAILS(by_msync ? msync((char *)memory, PAGE, MS_SYNC) : fsync(fd), EFBIG);
    CHECK(fsync(fd) == 0 && munmap((char *)memory, PAGE) == 0);
  }
}

/* Stores each byte of its input in the file. */
static void store_input(const char *path) {
  int fd = open(path, O_RDWR | O_CREAT, 0600);
  CHECK(fd >= 0 && ftruncate(fd, 1) == 0);
  volatile char *memory = map_file(fd, 1);
  for (char byte; read(0, &byte, 1) == 1; write(1, &byte, 1))
    *memory = byte;
}

static void map_fork_and_exec(void) {
  volatile char *memory = touched(2 * MIB);
  CHECK(IN_CHILD(CHECK(memory[MIB] == 1); execl(self, self, "exit", NULL); _exit(1)) == 0);
  CHECK(munmap((char *)memory, 2 * MIB) == 0);
}

/* Runs `hoard` in so many processes, one after the other, and checks that this one can still work beside them all. */
static void beside(int count, void (*hoard)(void)) {
  int done[2], leave[2];
  char byte;
  CHECK(pipe(leave) == 0);
  for (int index = 0; index < count; index++) {
    CHECK(pipe(done) == 0);
    CHILD(close(leave[1]); CHECK(setuid(65534) == 0); hoard(); write(done[1], "x", 1); read(leave[0], &byte, 1));
    CHECK(close(done[1]) == 0 && read(done[0], &byte, 1) == 1 && close(done[0]) == 0);
  }
  map_fork_and_exec();
  CHECK(close(leave[1]) == 0);
  for (int status; count > 0; count--)
    CHECK(wait(&status) > 0 && status == 0);
}

/* Two of these have more pieces than the host allows a process mappings. */
static void split_by_rights(void) {
  enum { PAGES = 36000 };
  volatile char *memory = touched(PAGES * PAGE);
  for (long page = 1; page < PAGES; page += 2)
    CHECK(mprotect((char *)memory + page * PAGE, PAGE, PROT_READ) == 0);
  for (long page = 0; page < PAGES; page++)
    CHECK(memory[page * PAGE] == 1);
}

static void split_by_holes(void) {
  enum { PAGES = 36000 };
  char *memory = (char *)touched(PAGES * PAGE), *whole = (char *)touched(4 * PAGE);
  CHECK(munmap(whole, 3 * PAGE) == 0);
  for (long page = 1; page < PAGES; page += 2)
    CHECK(munmap(memory + page * PAGE, PAGE) == 0);
  CHECK(mmap(whole + PAGE, PAGE, RW, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == whole + PAGE);
  CHECK(whole[PAGE] == 0 && memory[(PAGES - 2) * PAGE] == 1);
  signal(SIGSEGV, on_refusal);
  char *holes[] = {whole, whole + 2 * PAGE, memory + PAGE, memory + (PAGES - 1) * PAGE};
  for (volatile int index = 0; index < 4; index++)
    CHECK(sigsetjmp(refused, 1) || (*(volatile char *)holes[index], 0));
}

static void split_until_refused(void) {
  char *memory = (char *)map(66000L * PAGE, PROT_NONE);
  for (long page = 1; mprotect(memory + page * PAGE, PAGE, PROT_READ) == 0; page += 2)
    ;
  CHECK(errno == ENOMEM);
}

/* Each of these would need several times the limit if the pages around those that it touches counted. */
static void touch_sparsely(long limit) {
  for (long size = 0; size < 4 * limit; size += 128 << 10)
    *(volatile char *)map(128 << 10, RW) = 1;
  volatile char *memory = map(4 * limit, RW);
  for (long offset = 0; offset < 4 * limit; offset += offset < MIB ? PAGE : 128 << 10)
    memory[offset] = 1;
  map_fork_and_exec();
  for (long offset = 0; offset < 4 * limit; offset += 128 << 10)
    CHECK(memory[offset] == 1);
}

/* What it frees in small pieces makes room for the next round, but for the little that the LibOS keeps. */
static void free_lazily(long limit) {
  enum { PIECE = 4 * PAGE };
  for (int round = 0; round < 8; round++) {
    volatile char *memory = touched(limit / 2);
    for (long offset = 0; offset < limit / 2; offset += PIECE)
      CHECK(madvise((char *)memory + offset, PIECE, MADV_FREE) == 0);
  }
}

static long memory_used(void) {
  struct sysinfo info;
  CHECK(sysinfo(&info) == 0);
  return (info.totalram - info.freeram) * info.mem_unit;
}

/* On hardware each of these accesses makes the driver add a page. */
static void stray(long limit) {
  volatile char *memory = map(2 * limit, PROT_NONE);
  long before = memory_used();
  signal(SIGSEGV, on_refusal);
  for (volatile long offset = 0; offset < 2 * limit; offset += PAGE) {
    CHECK(sigsetjmp(refused, 1) || (memory[offset], 0));
    CHECK(offset != 2 * MIB || memory_used() > before + MIB);
  }
  CHECK(mprotect((char *)memory, 2 * limit, RW) == 0 && memory[2 * limit - 1]++ == 0);
}

/* Each round takes a mebibyte of pages away in every way that there is, and needs them again. */
static void churn(int rounds) {
  int fd = memfd_create("file", 0);
  CHECK(write(fd, (char *)touched(MIB), MIB) == MIB);
  while (rounds-- > 0) {
    volatile char *memory = touched(MIB);
    CHECK(madvise((char *)memory, MIB, MADV_DONTNEED) == 0);
    memset((char *)memory, 1, MIB);
    CHECK(mmap((char *)memory, MIB, PROT_READ, MAP_SHARED | MAP_FIXED, fd, 0) == memory);
    for (long offset = 0; offset < MIB; offset += PAGE)
      CHECK(memory[offset] == 1 && pwrite(fd, "\1", 1, offset) == 1);
    CHECK(mmap((char *)memory, MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == memory);
    CHECK(mprotect((char *)memory, MIB, RW) == 0);
    memset((char *)memory, 1, MIB);
    /* On the stand-in, this read meets a stale TLB entry. */
    CHECK(mprotect((char *)memory, PAGE, PROT_READ) == 0 && mprotect((char *)memory, PAGE, RW) == 0);
    CHECK(pread(fd, (char *)memory, 1, 0) == 1);
    CHECK(munmap((char *)memory, MIB) == 0);
  }
}

/* On one virtual CPU, whether another process runs between the bytes that come before and after the statements. */
#define GIVES_WAY(...)                                                                                                 \
  ({                                                                                                                   \
    int marks[2];                                                                                                      \
    char seen[2];                                                                                                      \
    CHECK(pipe(marks) == 0);                                                                                           \
    pid_t worker =                                                                                                     \
        CHILD(char *memory = (char *)touched(SIZE); write(marks[1], "<", 1); __VA_ARGS__; write(marks[1], ">", 1));    \
    CHECK(read(marks[0], seen, 1) == 1 && usleep(1000) == 0 && kill(worker, SIGKILL) == 0);                            \
    CHECK(end_of(worker) == -SIGKILL && close(marks[1]) == 0);                                                         \
    read(marks[0], seen, 1) == 0;                                                                                      \
  })

static void *sleep_for_ever(void *unused) { return (void *)(long)pause(); }

/* A process with one thread copies next to nothing in the call itself. */
static pid_t fork_with_a_thread(void) {
  CHECK(pthread_create(&(pthread_t){0}, NULL, sleep_for_ever, NULL) == 0);
  return fork();
}

static void fork_briefly(int children) {
  volatile char *memory = touched(16 * MIB);
  for (int i = 0; i < children; i++)
    CHECK(IN_CHILD(CHECK(memory[8 * MIB]++ == 1)) == 0);
}

static void interrupt_long_calls(void) {
  enum { SIZE = 192 * MIB };
  CHECK(GIVES_WAY(if (fork_with_a_thread() == 0) write(marks[1], "c", 1), _exit(0)));
  CHECK(GIVES_WAY(mprotect(memory, SIZE, PROT_READ)));
  CHECK(GIVES_WAY(madvise(memory, SIZE, MADV_DONTNEED)));
  CHECK(GIVES_WAY(mremap(memory, SIZE, SIZE, MREMAP_MAYMOVE | MREMAP_FIXED, memory - 2 * SIZE)));
}

static void fill_sparse_file(long size) {
  int fd = open("sparse", O_RDWR | O_CREAT | O_EXCL, 0600);
  CHECK(fd >= 0 && unlink("sparse") == 0 && ftruncate(fd, size) == 0);
  CHECK(memset((char *)map_file(fd, size), 1, size) && fsync(fd) == 0);
}

/* As glibc's `realloc` does for an array that doubles, from a size that differs each time. */
static void regrow(long rounds) {
  for (long round = 0; round < rounds; round++) {
    size_t size = round % 2 ? 4 * MIB : MIB / 8;
    volatile char *memory = touched(size);
    for (; size < 8 * MIB; size *= 2) {
      CHECK((memory = mremap((void *)memory, size, 2 * size, MREMAP_MAYMOVE)) != MAP_FAILED);
      for (size_t offset = 0; offset < 2 * size; offset += PAGE) {
        CHECK(memory[offset] == (offset < size));
        memory[offset] = 1;
      }
    }
    CHECK(munmap((void *)memory, size) == 0);
  }
}

int main(int argc, char **argv) {
  self = argv[0];
  long number = argc > 2 ? atol(argv[2]) : 0;
  struct sysinfo info;
  CHECK(sysinfo(&info) == 0);
  if (strcmp(argv[1], "fill-disk") == 0)
    fill_disk(argv[2]);
  else if (strcmp(argv[1], "fail-to-write-back") == 0)
    fail_to_write_back(argv[2]);
  else if (strcmp(argv[1], "store-input") == 0)
    store_input(argv[2]);
  else if (strcmp(argv[1], "first-byte") == 0)
    putchar(getc(fopen(argv[2], "r")));
  else if (strcmp(argv[1], "split-by-rights") == 0)
    beside(2, split_by_rights);
  else if (strcmp(argv[1], "split-by-holes") == 0)
    beside(2, split_by_holes);
  else if (strcmp(argv[1], "split-until-refused") == 0)
    beside(number, split_until_refused);
  else if (strcmp(argv[1], "touch-sparsely") == 0)
    touch_sparsely(info.totalram * info.mem_unit);
  else if (strcmp(argv[1], "free-lazily") == 0)
    free_lazily(info.totalram * info.mem_unit);
  else if (strcmp(argv[1], "stray") == 0)
    stray(info.totalram * info.mem_unit);
  else if (strcmp(argv[1], "churn") == 0)
    churn(number);
  else if (strcmp(argv[1], "interrupt-long-calls") == 0)
    interrupt_long_calls();
  else if (strcmp(argv[1], "fork-briefly") == 0)
    fork_briefly(number);
  else if (strcmp(argv[1], "fill-sparse-file") == 0)
    fill_sparse_file(number);
  else if (strcmp(argv[1], "regrow") == 0)
    regrow(number);
  else if (strcmp(argv[1], "limit") == 0)
    printf("%lu\n", info.totalram * info.mem_unit);
  else
    return strcmp(argv[1], "exit") != 0;
}
