/* A child gets one moment of its parent, however the parent's other threads go on writing. */
#include "../../support/check.h"
#include <pthread.h>

enum { SIZE = 4 << 20, LAST = SIZE / sizeof(long) - 1 };

static volatile long *words;

/* The first word is always the last, or one more. */
static void *count(void *unused) {
  for (;;)
    words[0]++, words[LAST]++;
}

int main(void) {
  CHECK((words = malloc(SIZE)));
  memset((void *)words, 1, SIZE);
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, count, NULL) == 0);
  for (int round = 0; round < 40; round++) {
    for (long seen = words[0]; words[0] == seen;)
      ;
    CHECK(IN_CHILD(_exit((unsigned long)(words[0] - words[LAST]) > 1)) == 0);
  }
}
