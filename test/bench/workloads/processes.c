/* processes COUNT [-w WARM_UP] [-l LIVE] CASE
 *
 * CASE is getppid | spawn PROGRAM [ARGUMENT...] | fork HEAP_MIB | fork-read HEAP_MIB | touch MIB | busy CHILDREN |
 * ping-pong | tcp-ping-pong | stream WRITE_SIZE.
 * WARM_UP operations come before the timed ones. LIVE processes exist meanwhile: this one, and children that sleep. */
#include "timing.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <spawn.h>
#include <sys/socket.h>
#include <sys/wait.h>

enum { DEFAULT_WARM_UP = 20, PAGE = 4096, MIB = 1 << 20, BUSY_STEPS = 50000000 };

static char **command;
static int to_child[2], from_child[2];
static char buffer[64 << 10];
static long write_size, busy_children, heap_size;
static char *volatile heap;
static pid_t reader;

static void await_success(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void await_children(long count) {
  for (int status; count > 0; count--)
    CHECK(wait(&status) > 0 && status == 0);
}

static pid_t fork_checked(void) {
  pid_t child = fork();
  CHECK(child >= 0);
  return child;
}

static void call_getppid(long) { getppid(); }

static void spawn_and_wait(long) {
  pid_t child;
  CHECK(posix_spawn(&child, command[0], NULL, NULL, command, environ) == 0);
  await_success(child);
}

static void compute(void) {
  static volatile unsigned long result = 1;
  unsigned long state = result;
  for (long step = 0; step < BUSY_STEPS; step++) {
    state ^= state << 13;
    state ^= state >> 7;
    state ^= state << 17;
  }
  result = state;
}

/* Each child does the same work, however many there are. */
static void compute_in_children(long) {
  for (long started = 0; started < busy_children; started++)
    if (fork_checked() == 0) {
      compute();
      _exit(0);
    }
  await_children(busy_children);
}

static void fork_and_wait(long) {
  pid_t child = fork_checked();
  if (child == 0)
    _exit(0);
  await_success(child);
}

/* The child reads every word of the heap, as one that saves a snapshot does. */
static void fork_and_read(long) {
  pid_t child = fork_checked();
  if (child == 0) {
    const unsigned long *words = (const unsigned long *)heap;
    unsigned long sum = 0, count = heap_size / sizeof *words;
    for (unsigned long index = 0; index < count; index++)
      sum += words[index];
    _exit(sum != count * 0x0101010101010101);
  }
  await_success(child);
}

static void touch_and_free(long) {
  CHECK((heap = malloc(heap_size)) != NULL);
  for (long offset = 0; offset < heap_size; offset += PAGE)
    heap[offset] = 1;
  free(heap);
}

static void receive_answer(void) { CHECK(read(from_child[0], buffer, 1) == 1); }

static void exchange_byte(long) {
  CHECK(write(to_child[1], buffer, 1) == 1);
  receive_answer();
}

/* Writes one MiB, and waits until the child has read it all. */
static void stream_mib(long) {
  for (long sent = 0; sent < MIB; sent += write_size)
    CHECK(write(to_child[1], buffer, write_size) == write_size);
  receive_answer();
}

static void make_pipes(void) { CHECK(pipe(to_child) == 0 && pipe(from_child) == 0); }

/* Makes both directions one TCP connection on the loopback. */
static void make_connection(void) {
  struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
  socklen_t size = sizeof address;
  int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
  CHECK(bind(listener, (void *)&address, size) == 0 && listen(listener, 1) == 0);
  CHECK(getsockname(listener, (void *)&address, &size) == 0 && connect(client, (void *)&address, size) == 0);
  to_child[1] = from_child[0] = client;
  CHECK((to_child[0] = from_child[1] = accept(listener, NULL, NULL)) >= 0 && close(listener) == 0);
}

/* Forks a child that answers each `batch` bytes from `to_child` with one byte, until that is closed. */
static pid_t start_reader(long batch) {
  pid_t child = fork_checked();
  if (child > 0)
    return child;
  close(to_child[1]);
  for (long received = 0, size; (size = read(to_child[0], buffer, sizeof buffer)) > 0;) {
    received += size;
    if (received == batch) {
      CHECK(write(from_child[1], buffer, 1) == 1);
      received = 0;
    }
  }
  _exit(0);
}

/* Forks children that sleep until the returned descriptor is closed, and waits until each has run. */
static int start_sleepers(long count) {
  int started[2], release[2];
  CHECK(pipe2(started, O_CLOEXEC) == 0 && pipe2(release, O_CLOEXEC) == 0);
  for (long index = 0; index < count; index++) {
    if (fork_checked() == 0) {
      close(release[1]);
      CHECK(write(started[1], buffer, 1) == 1 && read(release[0], buffer, 1) == 0);
      _exit(0);
    }
    CHECK(read(started[0], buffer, 1) == 1);
  }
  CHECK(close(started[0]) == 0 && close(started[1]) == 0 && close(release[0]) == 0);
  return release[1];
}

/* Sets up the case that these words name, and returns its operation. */
static Operation *prepare(int count, char **words) {
  CHECK(count >= 1);
  if (strcmp(words[0], "getppid") == 0)
    return call_getppid;
  if (strcmp(words[0], "ping-pong") == 0) {
    make_pipes();
    reader = start_reader(1);
    return exchange_byte;
  }
  if (strcmp(words[0], "tcp-ping-pong") == 0) {
    make_connection();
    reader = start_reader(1);
    return exchange_byte;
  }
  CHECK(count >= 2);
  if (strcmp(words[0], "spawn") == 0) {
    command = words + 1;
    return spawn_and_wait;
  }
  if (strcmp(words[0], "fork") == 0 || strcmp(words[0], "fork-read") == 0) {
    heap_size = atol(words[1]) * MIB;
    CHECK((heap = malloc(heap_size + 1)) != NULL);
    memset(heap, 1, heap_size);
    return strcmp(words[0], "fork") == 0 ? fork_and_wait : fork_and_read;
  }
  if (strcmp(words[0], "touch") == 0) {
    heap_size = atol(words[1]) * MIB;
    return touch_and_free;
  }
  if (strcmp(words[0], "busy") == 0) {
    busy_children = atol(words[1]);
    return compute_in_children;
  }
  CHECK(strcmp(words[0], "stream") == 0);
  write_size = atol(words[1]);
  CHECK(write_size > 0 && write_size <= (long)sizeof buffer && MIB % write_size == 0);
  make_pipes();
  reader = start_reader(MIB);
  return stream_mib;
}

int main(int argc, char **argv) {
  CHECK(argc >= 3);
  long warm_up = DEFAULT_WARM_UP, sleepers = 0;
  optind = 2;
  for (int option; (option = getopt(argc, argv, "+w:l:")) != -1;) {
    CHECK(option != '?');
    if (option == 'w')
      warm_up = atol(optarg);
    else
      sleepers = atol(optarg) - 1;
  }
  int release = sleepers > 0 ? start_sleepers(sleepers) : -1;
  Operation *operation = prepare(argc - optind, argv + optind);

  repeat(operation, warm_up);
  long elapsed = repeat(operation, atol(argv[1]));
  if (reader != 0) {
    close(to_child[1]);
    await_success(reader);
  }
  if (sleepers > 0) {
    close(release);
    await_children(sleepers);
  }
  printf("%ld\n", elapsed);
}
