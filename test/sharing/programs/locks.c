// Atomics, futexes and every kind of lock work between processes.
#include "sharing.h"

#include <linux/futex.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <sys/syscall.h>

enum { WORKERS = 3, ROUNDS = 20000 };

static struct {
  atomic_long added;
  long guarded[2];
  pthread_mutex_t locks[2];
  sem_t ready;
  int word;
} *shared;

static void work(void) {
  for (int round = 0; round < ROUNDS; round++) {
    shared->added++;
    CHECK(pthread_mutex_lock(&shared->locks[round % 2]) == 0);
    long before = shared->guarded[round % 2];
    if (round % 1001 == 0)
      usleep(100);
    shared->guarded[round % 2] = before + 1;
    CHECK(pthread_mutex_unlock(&shared->locks[round % 2]) == 0);
  }
}

static long futex(int *word, int operation, int value) { return syscall(SYS_futex, word, operation, value, NULL); }

static void *wait_on_word(void *unused) {
  while (!*(volatile int *)&shared->word)
    futex(&shared->word, FUTEX_WAIT, 0);
  return NULL;
}

int main(void) {
  shared = (void *)map(PAGE, RW, MAP_SHARED | MAP_ANON, -1, 0);
  // It starts to wait before any other process has the memory.
  pthread_t waiter;
  CHECK(pthread_create(&waiter, NULL, wait_on_word, NULL) == 0 && usleep(20000) == 0);
  CHECK(IN_CHILD(shared->word = 1; futex(&shared->word, FUTEX_WAKE, 1)) == 0 && pthread_join(waiter, NULL) == 0);

  pthread_mutexattr_t kind;
  CHECK(pthread_mutexattr_init(&kind) == 0 && pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED) == 0);
  CHECK(pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST) == 0 && pthread_mutex_init(shared->locks, &kind) == 0);
  CHECK(pthread_mutexattr_setprotocol(&kind, PTHREAD_PRIO_INHERIT) == 0);
  CHECK(pthread_mutex_init(shared->locks + 1, &kind) == 0 && sem_init(&shared->ready, 1, 0) == 0);
  pid_t workers[WORKERS];
  for (int i = 0; i < WORKERS; i++)
    workers[i] = CHILD(work());
  for (int i = 0; i < WORKERS; i++)
    CHECK(end_of(workers[i]) == 0);
  CHECK(shared->added == WORKERS * ROUNDS && shared->guarded[0] + shared->guarded[1] == WORKERS * ROUNDS);

  for (pthread_mutex_t *lock = shared->locks; lock < shared->locks + 2; lock++) {
    pid_t owner = CHILD(CHECK(pthread_mutex_lock(lock) == 0); sem_post(&shared->ready); usleep(30000); raise(SIGKILL));
    CHECK(sem_wait(&shared->ready) == 0 && pthread_mutex_trylock(lock) == EBUSY);
    CHECK(pthread_mutex_lock(lock) == EOWNERDEAD && end_of(owner) == -SIGKILL);
    CHECK(pthread_mutex_consistent(lock) == 0 && pthread_mutex_unlock(lock) == 0);
  }

  // A futex goes by its file and offset, wherever that is mapped. A private one never meets another process's.
  int file = memory_file(2 * PAGE), *word = (int *)(map(2 * PAGE, RW, MAP_SHARED, file, 0) + PAGE);
  pid_t sleeper = CHILD(CHECK(futex((int *)map(PAGE, PROT_READ, MAP_SHARED, file, PAGE), FUTEX_WAIT, 0) == 0));
  CHECK(usleep(20000) == 0 && futex(word, FUTEX_WAKE_PRIVATE, 1) == 0 && futex(word - PAGE / 4, FUTEX_WAKE, 1) == 0);
  while (futex(word, FUTEX_WAKE, 1) == 0)
    usleep(1000);
  CHECK(end_of(sleeper) == 0);

  int lock = 0;
  FAILS(futex(&lock, FUTEX_UNLOCK_PI, 0), EPERM);
  CHECK(futex(&lock, FUTEX_TRYLOCK_PI, 0) == 0 && lock == gettid());
  FAILS(futex(&lock, FUTEX_LOCK_PI, 0), EDEADLK);
  CHECK(futex(&lock, FUTEX_UNLOCK_PI, 0) == 0 && lock == 0);
  lock = sleeper;
  FAILS(futex(&lock, FUTEX_LOCK_PI, 0), ESRCH);
}
