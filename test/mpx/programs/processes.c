// What stands in for fork: posix_spawn, vfork, exec and threads, each more often than the pool has domains.
#include "../../support/check.h"

#include <elf.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/auxv.h>

#define ROUNDS 10

static int counter = 7;
static int *const volatile relocated = &counter;
static _Thread_local int own = 11;

static void *add_to_own(void *amount) {
  own += (long)amount;
  sched_yield();
  return (void *)(long)own;
}

static void check_threads(void) {
  pthread_t threads[ROUNDS];
  for (long i = 0; i < ROUNDS; i++)
    CHECK(pthread_create(&threads[i], NULL, add_to_own, (void *)i) == 0);
  for (long i = 0; i < ROUNDS; i++) {
    void *result;
    CHECK(pthread_join(threads[i], &result) == 0 && (long)result == 11 + i);
  }
}

int main(int count, char **arguments) {
  extern char _start[];
  const Elf64_Phdr *headers = (void *)getauxval(AT_PHDR);
  CHECK(getauxval(AT_ENTRY) == (uintptr_t)_start && (headers->p_type == PT_LOAD || headers->p_type == PT_PHDR));
  CHECK(relocated == &counter && counter++ == 7 && own == 11);
  if (count == 3)
    execl(arguments[0], arguments[0], arguments[2], NULL);
  if (count == 2)
    return atoi(arguments[1]);

  for (int round = 0; round < ROUNDS; round++) {
    pid_t child;
    CHECK(posix_spawn(&child, arguments[0], NULL, NULL, (char *[]){arguments[0], "again", "5", NULL}, environ) == 0);
    CHECK(end_of(child) == 5);
  }
  pid_t child = vfork();
  if (child == 0) {
    *relocated = 20;
    execl(arguments[0], arguments[0], "6", NULL);
    _exit(1);
  }
  CHECK(end_of(child) == 6 && *relocated == 20);
  check_threads();
}
