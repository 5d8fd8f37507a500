// What gdb's tests look at. They find lines by the marks in the comments.

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

struct item {
  const char *name;
  double price;
  struct item *next;
};

int visits = 40;
static volatile int keep_spinning = 1;

__attribute__((noinline)) int describe(struct item *item, int count) {
  int length = strlen(item->name); // describe
  visits++;                        // visits
  return length * count;           // product
}

int (*volatile describer)(struct item *, int) = describe;

static void *worker(void *item) {
  for (int round = 0; round < 10; round++)
    describe(item, round);
  return NULL;
}

static void on_fault(int number) { _exit(number); }

int main(int count, char **arguments) {
  struct item pear = {"pear", 0.5, NULL};
  struct item apple = {"apple", 1.25, &pear};
  const char *way = count > 1 ? arguments[1] : "";
  if (strcmp(way, "fork") == 0) {
    int status;
    if (fork() == 0)
      return describe(&pear, 2);
    wait(&status);
    printf("child %d\n", WEXITSTATUS(status));
  } else if (strcmp(way, "threads") == 0) {
    pthread_t threads[3];
    for (int index = 0; index < 3; index++)
      pthread_create(&threads[index], NULL, worker, &pear);
    for (int index = 0; index < 3; index++)
      pthread_join(threads[index], NULL);
  } else if (strcmp(way, "fault") == 0) {
    if (count > 2)
      signal(SIGSEGV, on_fault);
    describe(NULL, 1);
  } else if (strcmp(way, "spin") == 0) {
    puts("spinning");
    fflush(stdout);
    while (keep_spinning)
      continue;
  } else if (strcmp(way, "echo") == 0) {
    char line[64];
    printf("got %s", fgets(line, sizeof line, stdin));
  }
  int total = describer(&apple, 3); // call
  printf("total %d\n", total);      // print
  return total;                     // end
}
