/* Pushes an instance to its limits, in the way that its first argument names. */
#include "../support/check.h"
#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>

static char *self;

static long memory_used(void) {
  struct sysinfo info;
  CHECK(sysinfo(&info) == 0);
  return (info.totalram - info.freeram) * info.mem_unit;
}

/* All of them are alive and have run before any may exit. */
static void crowd(int count) {
  int arrived[2], leave[2];
  char byte;
  CHECK(pipe(arrived) == 0 && pipe(leave) == 0);
  for (int index = 0; index < count; index++)
    CHILD(close(leave[1]), write(arrived[1], "x", 1), read(leave[0], &byte, 1), _exit(index % 100));
  for (int index = 0; index < count; index++)
    CHECK(read(arrived[0], &byte, 1) == 1);
  CHECK(waitpid(-1, NULL, WNOHANG) == 0 && close(leave[1]) == 0);
  int sum = 0;
  for (int status; wait(&status) > 0;)
    sum += WEXITSTATUS(status);
  CHECK(sum == count / 100 * 4950);
}

/* Prints the memory in use after a few cycles, and after all. */
static void cycle(int count) {
  for (int index = 1; index <= count; index++) {
    CHECK(IN_CHILD(execl(self, self, "exit", "7", NULL)) == 7);
    if (index == 1000 || index == count)
      printf("%ld\n", memory_used());
  }
}

/* A SIP that answers each byte with the next, and takes fresh memory to do so. */
static int questions[2], answers[2];

static void start_bystander(void) {
  CHECK(pipe(questions) == 0 && pipe(answers) == 0);
  CHILD(for (char byte; read(questions[0], &byte, 1) == 1;) {
    volatile char *memory = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED)
      *memory = 1;
    write(answers[1], &(char){byte + 1}, 1);
  });
  CHECK(close(answers[1]) == 0);
}

static void ask_bystander(void) {
  char byte = 41;
  CHECK(write(questions[1], &byte, 1) == 1 && read(answers[0], &byte, 1) == 1 && byte == 42);
}

static void fork_bomb(void) {
  int refused[2], error;
  start_bystander();
  CHECK(pipe(refused) == 0);
  pid_t bomb = CHILD({
    CHECK(setpgid(0, 0) == 0);
    while (fork() >= 0)
      ;
    write(refused[1], &errno, sizeof errno);
    for (;;)
      fork();
  });
  CHECK(read(refused[0], &error, sizeof error) == sizeof error);
  puts(error == EAGAIN ? "EAGAIN" : error == ENOMEM ? "ENOMEM" : "other");
  for (int round = 0; round < 3; round++)
    ask_bystander();
  CHECK(kill(-bomb, SIGKILL) == 0 && end_of(bomb) == -SIGKILL);
  while (kill(-bomb, 0) == 0)
    usleep(1000);
  CHECK(IN_CHILD(_exit(7)) == 7);
}

static void hog(void) {
  for (char *volatile memory; (memory = malloc(1 << 20));)
    memset(memory, 1, 1 << 20);
  _exit(ENOMEM);
}

static void memory_hog(long limit) {
  start_bystander();
  FAILS(mmap(NULL, 2 * limit, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), ENOMEM);
  for (int round = 0; round < 2; round++) {
    int status;
    pid_t child = CHILD(hog());
    for (; waitpid(child, &status, WNOHANG) == 0; usleep(5000))
      ask_bystander();
    CHECK(WIFEXITED(status) ? WEXITSTATUS(status) == ENOMEM : WTERMSIG(status) == SIGKILL);
    ask_bystander();
    CHECK(memory_used() < limit / 2);
  }
}

static void *rest(void *unused) { return (void *)(long)pause(); }

static void make_threads(void) {
  for (pthread_t thread; pthread_create(&thread, NULL, rest, NULL) == 0;)
    ;
}

/* What the threads took, kernel stacks included, can be used for something else afterwards. */
static void thread_bomb(long limit) {
  start_bystander();
  int end = IN_CHILD(make_threads());
  CHECK(end == 0 || end == -SIGKILL);
  ask_bystander();
  char *volatile memory = malloc(limit / 2);
  CHECK(memory && memset(memory, 1, limit / 2));
}

int main(int argc, char **argv) {
  self = argv[0];
  long number = argc > 2 ? atol(argv[2]) : 0;
  if (strcmp(argv[1], "exit") == 0)
    return number;
  else if (strcmp(argv[1], "crowd") == 0)
    crowd(number);
  else if (strcmp(argv[1], "cycle") == 0)
    cycle(number);
  else if (strcmp(argv[1], "fork-bomb") == 0)
    fork_bomb();
  else if (strcmp(argv[1], "memory-hog") == 0)
    memory_hog(number);
  else if (strcmp(argv[1], "thread-bomb") == 0)
    thread_bomb(number);
  else if (strcmp(argv[1], "sleep") == 0)
    CHECK(sleep(number) == 0);
  else
    return 2;
}
