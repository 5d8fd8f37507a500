/* What the workloads share. Each prints one number: the nanoseconds that its timed operations took. */
#define _GNU_SOURCE
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : err(EXIT_FAILURE, "line %d: %s", __LINE__, #condition))

typedef void Operation(long index);

static inline long now(void) {
  struct timespec time;
  CHECK(clock_gettime(CLOCK_MONOTONIC, &time) == 0);
  return time.tv_sec * 1000000000L + time.tv_nsec;
}

/* Calls `operation` with 0 to count - 1, and returns how long that took. */
static inline long repeat(Operation *operation, long count) {
  long start = now();
  for (long index = 0; index < count; index++)
    operation(index);
  return now() - start;
}

/* Spells a file's name without printf, which would take as long as a system call in the LibOS. */
static inline const char *numbered_name(long index) {
  static char name[] = "file-00000000";
  for (char *digit = name + sizeof name - 2; *digit != '-'; digit--, index /= 10)
    *digit = '0' + index % 10;
  return name;
}
