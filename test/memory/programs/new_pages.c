/* New memory holds zeros and keeps each store, whatever happens to it while the LibOS is adding pages ahead. */
#include "../../support/check.h"

#include <sys/mman.h>

#define PAGE 4096
#define PAGES 1024

static uint8_t *memory, model[PAGES];
static int ends[2];

static void touch(int index) {
  CHECK(memory[index * PAGE + 7] == model[index]);
  memory[index * PAGE + 7] = model[index] = 1 + random() % 255;
}

static void check_all(void) {
  for (int i = 0; i < PAGES; i++)
    CHECK(memory[i * PAGE + 7] == model[i]);
}

/* Does something to a few pages, which the program has not come to yet, or has just touched. */
static void disturb(int first) {
  const int count = 1 + random() % 12, both = PROT_READ | PROT_WRITE, flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
  if (first < 0 || first + count > PAGES)
    return;
  uint8_t *start = memory + first * PAGE, byte;
  switch (random() % 7) {
  case 0:
    CHECK(munmap(start, count * PAGE) == 0);
    /* Falls through. */
  case 1:
    CHECK(mmap(start, count * PAGE, both, flags, -1, 0) == start);
    memset(model + first, 0, count);
    return;
  case 2:
    CHECK(madvise(start, count * PAGE, MADV_DONTNEED) == 0);
    memset(model + first, 0, count);
    return;
  case 3:
    CHECK(mprotect(start, count * PAGE, PROT_READ) == 0 && mprotect(start, count * PAGE, both) == 0);
    return;
  case 4:
    CHECK(write(ends[1], start + 7, 1) == 1 && read(ends[0], &byte, 1) == 1 && byte == model[first]);
    return;
  case 5:
    model[first] = 200;
    CHECK(write(ends[1], model + first, 1) == 1 && read(ends[0], start + 7, 1) == 1);
    return;
  default:
    touch(first);
  }
}

int main(void) {
  CHECK(pipe(ends) == 0);
  for (int round = 0; round < 8; round++) {
    srandom(round);
    /* Each round has addresses that have never had pages. */
    memory = mmap(NULL, 4 * PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(memory != MAP_FAILED);
    memory += PAGES * PAGE;
    memset(model, 0, sizeof model);
    int direction = round % 2 ? -1 : 1;
    for (int step = 0; step < PAGES; step++) {
      int index = direction > 0 ? step : PAGES - 1 - step;
      touch(index);
      if (random() % 40 == 0)
        disturb(index + direction * (random() % 70 - 5));
      if (step == 600 && round < 2)
        CHECK(IN_CHILD(check_all()) == 0);
    }
    check_all();
  }
}
