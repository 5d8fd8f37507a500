/* workloads COPIES BATCHES CASE [HOST_PORT]
 *
 * Runs copies of a case that have nothing to do with each other, each pinned to a CPU of its own. So a lock that
 * several CPUs take is one that the LibOS makes them share. The copies of a "threads-" case are in one process. Prints
 * how many operations there were, and the nanoseconds for one in the first copy's fastest batch. */
#include "../bench/workloads/timing.h"
#include <fcntl.h>
#include <limits.h>
#include <netinet/in.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

enum { BATCH = 100, CROWD = 4, MAX_COPIES = 64, FUTEX_WAIT_PRIVATE = 128, FUTEX_WAKE_PRIVATE = 129 };

typedef struct {
  int number, out, in, peer_in, peer_out;
  char path[32], data[1024];
  _Atomic int ask[CROWD], answers, helpers;
} __attribute__((aligned(128))) Copy;

typedef struct {
  const char *name;
  void (*prepare)(void);
  Operation *operation;
} Case;

static Copy copies[MAX_COPIES];
static _Thread_local Copy *own;
static const Case *chosen;
static long batches, copy_count;
static int host_port, arrivals[2];
static _Bool are_threads;

static void start_thread(void *(*body)(void *)) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, body, own) == 0);
}

static void *echo(void *argument) {
  Copy *copy = argument;
  for (char byte; read(copy->peer_in, &byte, 1) == 1;)
    CHECK(write(copy->peer_out, &byte, 1) == 1);
  return NULL;
}

static void start_echo(void) {
  if (are_threads) {
    start_thread(echo);
  } else if (fork() == 0) {
    close(own->out);
    echo(own);
    _exit(0);
  }
}

static void make_pipes(void) {
  int there[2], back[2];
  CHECK(pipe(there) == 0 && pipe(back) == 0);
  own->out = there[1], own->peer_in = there[0], own->peer_out = back[1], own->in = back[0];
  start_echo();
}

static struct sockaddr_in loopback(int port) {
  return (struct sockaddr_in){
      .sin_family = AF_INET, .sin_port = htons(port), .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static void connect_to(struct sockaddr_in address) {
  own->out = own->in = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(connect(own->out, (void *)&address, sizeof address) == 0);
}

static void connect_inside(void) {
  struct sockaddr_in address = loopback(0);
  socklen_t size = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
  CHECK(getsockname(listener, (void *)&address, &size) == 0);
  connect_to(address);
  CHECK((own->peer_in = own->peer_out = accept(listener, NULL, NULL)) >= 0);
  start_echo();
}

static void connect_to_host(void) { connect_to(loopback(host_port)); }

static void exchange(long) { CHECK(write(own->out, own->data, 1) == 1 && read(own->in, own->data, 1) == 1); }

static void exchange_with_timeout(long) {
  struct pollfd answer = {.fd = own->in, .events = POLLIN};
  CHECK(write(own->out, own->data, 1) == 1 && poll(&answer, 1, 60000) == 1 && read(own->in, own->data, 1) == 1);
}

static void nothing(void) {}

static void spawn(long) {
  pid_t child;
  char *command[] = {"/bin/empty", NULL};
  CHECK(posix_spawn(&child, command[0], NULL, NULL, command, environ) == 0 && waitpid(child, NULL, 0) == child);
}

static void make_file(void) {
  snprintf(own->path, sizeof own->path, "/root/file%d", own->number);
  CHECK((own->out = open(own->path, O_RDWR | O_CREAT, 0600)) >= 0);
}

static void stat_and_open(long) {
  struct stat status;
  CHECK(stat(own->path, &status) == 0 && close(open(own->path, O_RDONLY)) == 0);
}

static void read_file(long index) {
  CHECK(index > 0 || pwrite(own->out, own->data, sizeof own->data, 0) > 0);
  CHECK(pread(own->out, own->data, sizeof own->data, 0) > 0);
}

static void write_file(long) { CHECK(pwrite(own->out, own->data, sizeof own->data, 0) > 0); }

/* A semaphore with one waiter. The C library's spins first, which would be most of the time. */
static void post(_Atomic int *count) {
  ++*count;
  CHECK(syscall(SYS_futex, count, FUTEX_WAKE_PRIVATE, 1) >= 0);
}

static void take(_Atomic int *count) {
  while (*count == 0)
    syscall(SYS_futex, count, FUTEX_WAIT_PRIVATE, 0, NULL);
  --*count;
}

static void *answer(void *argument) {
  Copy *copy = argument;
  for (_Atomic int *ask = &copy->ask[copy->helpers++];;) {
    take(ask);
    post(&copy->answers);
  }
}

static void start_crowd(void) {
  for (int helper = 0; helper < CROWD; helper++)
    start_thread(answer);
}

static void wake_crowd(long) {
  for (int helper = 0; helper < CROWD; helper++)
    post(&own->ask[helper]);
  for (int helper = 0; helper < CROWD; helper++)
    take(&own->answers);
}

static const Case CASES[] = {
    {"pipe", make_pipes, exchange},
    {"poll", make_pipes, exchange_with_timeout},
    {"tcp", connect_inside, exchange},
    {"host-tcp", connect_to_host, exchange},
    {"wake", start_crowd, wake_crowd},
    {"spawn", nothing, spawn},
    {"open", make_file, stat_and_open},
    {"read", make_file, read_file},
    {"write", make_file, write_file},
    {"threads-pipe", make_pipes, exchange},
    {"threads-wake", start_crowd, wake_crowd},
};

/* Waits for all copies to get here that many times. It computes meanwhile, or its CPU would look at the others' work.
 */
static void meet(int times) {
  CHECK(write(arrivals[1], "", 1) == 1);
  for (int count; ioctl(arrivals[0], FIONREAD, &count) == 0 && count < times * copy_count;)
    for (volatile int step = 0; step < 100000;)
      step = step + 1;
}

static void *run_copy(void *copy) {
  own = copy;
  cpu_set_t cpus;
  CPU_ZERO(&cpus);
  CPU_SET(own->number, &cpus);
  CHECK(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
  chosen->prepare();
  meet(1);
  long fastest = LONG_MAX;
  for (long batch = 0; batch < batches; batch++) {
    long elapsed = repeat(chosen->operation, BATCH);
    fastest = elapsed < fastest ? elapsed : fastest;
  }
  meet(2);
  if (own->number == 0)
    CHECK(dprintf(STDOUT_FILENO, "%ld %ld\n", copy_count * batches * BATCH, fastest / BATCH) > 0);
  return NULL;
}

int main(int argc, char **argv) {
  CHECK(argc >= 4);
  copy_count = atol(argv[1]), batches = atol(argv[2]), host_port = argc > 4 ? atoi(argv[4]) : 0;
  for (size_t index = 0; index < sizeof CASES / sizeof *CASES; index++)
    if (strcmp(CASES[index].name, argv[3]) == 0)
      chosen = &CASES[index];
  CHECK(chosen != NULL && copy_count <= MAX_COPIES && pipe(arrivals) == 0);
  are_threads = strstr(chosen->name, "threads-") == chosen->name;

  pthread_t threads[MAX_COPIES];
  for (int number = 0; number < copy_count; number++) {
    copies[number].number = number;
    if (are_threads) {
      CHECK(pthread_create(&threads[number], NULL, run_copy, &copies[number]) == 0);
    } else if (fork() == 0) {
      run_copy(&copies[number]);
      _exit(0);
    }
  }
  for (int number = 0, status; number < copy_count; number++)
    CHECK(are_threads ? pthread_join(threads[number], NULL) == 0 : wait(&status) > 0 && status == 0);
}
