// `limits WHAT` runs into one of the fixed pool's limits, and prints what it gets. A digit stands for that
// many more SIPs that break up their memory.
#include "../support/check.h"

#include <ctype.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>

static void *wait_for_ever(void *unused) {
  for (;;)
    pause();
}

static void spawn_until_refused(char *program) {
  int count = 0, error;
  pid_t last = 0, child;
  char *command[] = {program, "wait", NULL};
  for (; (error = posix_spawn(&child, program, NULL, NULL, command, environ)) == 0; count++)
    last = child;
  CHECK(kill(last, SIGKILL) == 0 && end_of(last) == -SIGKILL);
  CHECK(posix_spawn(&child, program, NULL, NULL, command, environ) == 0);
  printf("%d children, then: %s\n", count, strerror(error));
}

static void start_threads_until_refused(void) {
  int count = 0, error;
  pthread_t thread;
  pthread_attr_t small;
  CHECK(pthread_attr_init(&small) == 0 && pthread_attr_setstacksize(&small, 16 << 10) == 0);
  while ((error = pthread_create(&thread, &small, wait_for_ever, NULL)) == 0)
    count++;
  printf("%d threads, then: %s\n", count, strerror(error));
}

// The LibOS's heap cannot grow, so it must refuse before it is full.
static void fill_memory_files(void) {
  static char block[256 << 10];
  memset(block, 1, sizeof block);
  int file = memfd_create("hoard", 0), count = 0;
  while (write(file, block, sizeof block) > 0)
    count++;
  CHECK(count > 4 && (errno == ENOSPC || errno == ENOMEM));
  puts("the heap is full");
}

// Each page with other rights than its neighbours takes one of the host's mappings, of which it has about 65,000.
static void fragment_and_hold(char *program, int later) {
  const size_t page = 4096, size = 88 << 20;
  char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(memory != MAP_FAILED);
  for (size_t offset = 0; offset < size; offset += 2 * page)
    CHECK(mprotect(memory + offset, page, PROT_READ) == 0);
  if (later > 0) {
    pid_t child;
    char *command[] = {program, (char[]){'0' + later - 1, 0}, NULL};
    CHECK(posix_spawn(&child, program, NULL, NULL, command, environ) == 0 && end_of(child) == 0);
  }
  memory[page] = 1;
}

int main(int count, char **arguments) {
  CHECK(count == 2);
  if (isdigit(arguments[1][0]))
    fragment_and_hold(arguments[0], atoi(arguments[1]));
  if (!strcmp(arguments[1], "wait"))
    wait_for_ever(NULL);
  if (!strcmp(arguments[1], "crash"))
    *(volatile int *)8 = 0;
  if (!strcmp(arguments[1], "fork"))
    FAILS(fork(), ENOSYS);
  if (!strcmp(arguments[1], "all")) {
    FAILS(mmap(NULL, 8 << 20, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
    spawn_until_refused(arguments[0]);
    start_threads_until_refused();
    fill_memory_files();
  }
}
