/* Frees memory in the way that its argument names. It says each step, and waits for a line before the next. */
#include "../support/check.h"
#include <fcntl.h>
#include <sys/mman.h>

enum { SIZE = 24 << 20, PIECE = 1 << 20, PIECES = SIZE / PIECE };

static char piece[PIECE], expected[PIECE];

static void say_and_wait(const char *step) {
  CHECK(puts(step) >= 0 && fflush(stdout) == 0);
  CHECK(getchar() == '\n');
}

static char *map_and_fill(void) {
  char *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  for (int offset = 0; offset < SIZE; offset += 4096)
    CHECK(memory[offset]++ == 0);
  return memory;
}

static char *allocate_and_fill(void) {
  char *memory = malloc(SIZE);
  CHECK(memory);
  for (int offset = 0; offset < SIZE; offset += 4096)
    ((volatile char *)memory)[offset] = 1;
  return memory;
}

/* The LibOS's heap holds the files of /tmp. */
static int make_file(int pieces) {
  char name[] = "/tmp/XXXXXX";
  int fd = mkstemp(name);
  CHECK(fd >= 0 && unlink(name) == 0);
  for (int index = 0; index < pieces; index++)
    CHECK(write(fd, memset(piece, fd + index, PIECE), PIECE) == PIECE);
  return fd;
}

static void check_file(int fd, int pieces) {
  for (int index = 0; index < pieces; index++) {
    CHECK(pread(fd, piece, PIECE, (off_t)index * PIECE) == PIECE);
    CHECK(memcmp(piece, memset(expected, fd + index, PIECE), PIECE) == 0);
  }
}

/* What stays in use lies beyond what is freed. */
static void once(void) {
  say_and_wait("started");
  char *mapped = map_and_fill(), *allocated = allocate_and_fill();
  int large = make_file(PIECES), small = make_file(1);
  say_and_wait("filled");
  free(allocated);
  CHECK(munmap(mapped, SIZE) == 0 && close(large) == 0);
  say_and_wait("freed");
  map_and_fill();
  check_file(make_file(2 * PIECES), 2 * PIECES);
  check_file(small, 1);
}

static void churn(void) {
  for (long end = milliseconds_on(CLOCK_MONOTONIC) + 16000; milliseconds_on(CLOCK_MONOTONIC) < end; usleep(300000)) {
    free(allocate_and_fill());
    CHECK(close(make_file(PIECES)) == 0);
  }
}

int main(int argc, char **argv) {
  if (strcmp(argv[1], "once") == 0)
    once();
  else
    churn();
}
