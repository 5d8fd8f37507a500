// Shared memory in an instance of 128 MiB. The argument names a case.
#include "programs/sharing.h"

#include <pthread.h>

#define MIB (1L << 20)

static void touch(long size) { memset(map(size, RW, MAP_PRIVATE | MAP_ANON, -1, 0), 1, size); }

// Pages that a process keeps alive count against it, even if it maps none of them.
static void unmapped_pages(void) {
  int ready[2];
  CHECK(pipe(ready) == 0);
  pid_t hoarder = CHILD(char *start = map_shared(92 * MIB); memset(start + 2 * MIB, 1, 90 * MIB);
                        CHECK(munmap(start + PAGE, 92 * MIB - PAGE) == 0 && write(ready[1], "", 1) == 1); pause());
  CHECK(read(ready[0], &(char){0}, 1) == 1);
  CHECK(IN_CHILD(touch(40 * MIB)) == 0 && end_of(hoarder) == -SIGKILL);
}

// Processes that have ended leave nothing in an object that lives on.
static void ended_mappings(void) {
  int file = memory_file(PAGE);
  map(PAGE, RW, MAP_SHARED, file, 0);
  for (long round = 1; round <= 80; round++)
    CHECK(IN_CHILD(map(2048 * MIB, PROT_READ, MAP_SHARED, file, round * 2048 * MIB)) == 0);
}

static pthread_mutex_t *mutex;

static void *hold(void *unused) {
  CHECK(pthread_mutex_lock(mutex) == 0);
  touch(80 * MIB);
  *(volatile char *)(mutex + 1) = 1;
  for (;;)
    pause();
}

static void robust_mutex(void) {
  pthread_mutexattr_t kind;
  mutex = (void *)map_shared(PAGE);
  CHECK(!pthread_mutexattr_init(&kind) && !pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED));
  CHECK(!pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST) && !pthread_mutex_init(mutex, &kind));
  pid_t holder = CHILD(pthread_create(&(pthread_t){0}, NULL, hold, NULL); pause());
  while (!*(volatile char *)(mutex + 1))
    usleep(1000);
  touch(56 * MIB);
  CHECK(end_of(holder) == -SIGKILL && pthread_mutex_trylock(mutex) == EOWNERDEAD);
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  if (strcmp(arguments[1], "unmapped-pages") == 0)
    unmapped_pages();
  else if (strcmp(arguments[1], "ended-mappings") == 0)
    ended_mappings();
  else if (strcmp(arguments[1], "robust-mutex") == 0)
    robust_mutex();
  else
    return 2;
}
