/* growth COUNT CASE, for work whose cost should be in proportion to COUNT:
 *
 *   mappings    makes that many mappings of a page, which cannot be merged
 *   threads     starts that many threads, so that all are alive at once, and joins them
 *   processes   the same with children
 *   epolls      closes that many epoll instances that watch one descriptor, the oldest first
 *   tcp-pairs   makes that many connections on the loopback, sends a byte over each, and closes them
 *   directory   creates that many files in one directory, then stats each, then unlinks each
 *   heap        touches that many MiB for the first time, and frees them
 *   first-fork  forks for the first time, with that many MiB touched, and waits for the child
 *
 * growth COUNT sync MIB changes a page of a shared mapping of that size and syncs it, COUNT times. */
#include "timing.h"
#include <fcntl.h>
#include <netinet/in.h>
#include <pthread.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>

enum { PAGE = 4096, MIB = 1 << 20, THREAD_STACK = 64 << 10, SPARE_DESCRIPTORS = 16 };

/* A descriptor, a process or a thread for each operation, or two descriptors. */
static union {
  int descriptors[2];
  pid_t child;
  pthread_t thread;
} *made;
static int started[2], release[2];
static volatile char *volatile memory;

static void allow_descriptors(long count) {
  struct rlimit limit;
  CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
  limit.rlim_cur = count + SPARE_DESCRIPTORS;
  if (setrlimit(RLIMIT_NOFILE, &limit) != 0)
    errx(EXIT_FAILURE, "this needs %ld descriptors; raise `ulimit -Hn`", count + SPARE_DESCRIPTORS);
}

static void map_page(long index) {
  int rights = index % 2 ? PROT_READ | PROT_WRITE : PROT_NONE;
  CHECK(mmap(NULL, PAGE, rights, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED);
}

static void *sleep_until_released(void *) {
  char byte = 0;
  CHECK(write(started[1], &byte, 1) == 1 && read(release[0], &byte, 1) == 0);
  return NULL;
}

static void await_start(long) {
  char byte;
  CHECK(read(started[0], &byte, 1) == 1);
}

static void release_all(long) { CHECK(close(release[1]) == 0); }

static void start_thread(long index) {
  pthread_attr_t attributes;
  CHECK(pthread_attr_init(&attributes) == 0 && pthread_attr_setstacksize(&attributes, THREAD_STACK) == 0);
  CHECK(pthread_create(&made[index].thread, &attributes, sleep_until_released, NULL) == 0);
}

static void join_thread(long index) { CHECK(pthread_join(made[index].thread, NULL) == 0); }

static void start_child(long index) {
  pid_t child = fork();
  if (child == 0) {
    release_all(0);
    sleep_until_released(NULL);
    _exit(0);
  }
  CHECK((made[index].child = child) > 0);
}

static void join_child(long index) {
  int status;
  CHECK(waitpid(made[index].child, &status, 0) == made[index].child && status == 0);
}

static long time_crowd(Operation *start, Operation *join, long count) {
  CHECK(pipe(started) == 0 && pipe(release) == 0);
  long elapsed = repeat(start, count);
  elapsed += repeat(await_start, count);
  elapsed += repeat(release_all, 1);
  return elapsed + repeat(join, count);
}

static void close_epoll(long index) { CHECK(close(made[index].descriptors[0]) == 0); }

static long time_epolls(long count) {
  allow_descriptors(count);
  int watched = eventfd(0, 0);
  for (long index = 0; index < count; index++) {
    int epoll = made[index].descriptors[0] = epoll_create1(0);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, watched, &(struct epoll_event){.events = EPOLLIN}) == 0);
  }
  return repeat(close_epoll, count);
}

static int listener;
static struct sockaddr_in address = {.sin_family = AF_INET};

static void connect_pair(long index) {
  int *ends = made[index].descriptors;
  char byte = 0;
  CHECK(connect(ends[0] = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, sizeof address) == 0);
  CHECK((ends[1] = accept(listener, NULL, NULL)) >= 0);
  CHECK(write(ends[0], &byte, 1) == 1 && read(ends[1], &byte, 1) == 1);
}

/* The server's end goes first, so that no client's port is still in TIME_WAIT for the next sample. */
static void close_pair(long index) {
  CHECK(close(made[index].descriptors[1]) == 0 && close(made[index].descriptors[0]) == 0);
}

static long time_pairs(long count) {
  socklen_t size = sizeof address;
  allow_descriptors(2 * count);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  CHECK(bind(listener = socket(AF_INET, SOCK_STREAM, 0), (void *)&address, size) == 0 && listen(listener, 1) == 0);
  CHECK(getsockname(listener, (void *)&address, &size) == 0);
  long elapsed = repeat(connect_pair, count);
  return elapsed + repeat(close_pair, count);
}

static void create_file(long index) { CHECK(close(creat(numbered_name(index), 0600)) == 0); }

static void stat_file(long index) { CHECK(stat(numbered_name(index), &(struct stat){}) == 0); }

static void unlink_file(long index) { CHECK(unlink(numbered_name(index)) == 0); }

static long time_directory(long count) {
  long elapsed = repeat(create_file, count);
  elapsed += repeat(stat_file, count);
  return elapsed + repeat(unlink_file, count);
}

static void touch_page(long index) { memory[index * PAGE] = 1; }

static long touch_heap(long mib) {
  CHECK((memory = malloc(mib * MIB + 1)) != NULL);
  return repeat(touch_page, mib * MIB / PAGE);
}

static void free_heap(long) { free((void *)memory); }

static void fork_and_wait(long) {
  pid_t child = fork();
  if (child == 0)
    _exit(0);
  CHECK((made[0].child = child) > 0);
  join_child(0);
}

static int mapped_file;

static void change_and_sync(long) {
  memory[0]++;
  CHECK(fdatasync(mapped_file) == 0);
}

static long time_syncs(long count, long mib) {
  CHECK((mapped_file = open("mapped", O_RDWR | O_CREAT | O_EXCL, 0600)) >= 0 && ftruncate(mapped_file, mib * MIB) == 0);
  CHECK((memory = mmap(NULL, mib * MIB, PROT_READ | PROT_WRITE, MAP_SHARED, mapped_file, 0)) != MAP_FAILED);
  repeat(touch_page, mib * MIB / PAGE);
  CHECK(fsync(mapped_file) == 0);
  return repeat(change_and_sync, count);
}

static long run_case(const char *name, long count, long size) {
  if (strcmp(name, "mappings") == 0)
    return repeat(map_page, count);
  if (strcmp(name, "directory") == 0)
    return time_directory(count);
  if (strcmp(name, "sync") == 0)
    return time_syncs(count, size);
  if (strcmp(name, "heap") == 0) {
    long elapsed = touch_heap(count);
    return elapsed + repeat(free_heap, 1);
  }
  CHECK((made = calloc(count + 1, sizeof *made)) != NULL);
  if (strcmp(name, "threads") == 0)
    return time_crowd(start_thread, join_thread, count);
  if (strcmp(name, "processes") == 0)
    return time_crowd(start_child, join_child, count);
  if (strcmp(name, "epolls") == 0)
    return time_epolls(count);
  if (strcmp(name, "tcp-pairs") == 0)
    return time_pairs(count);
  CHECK(strcmp(name, "first-fork") == 0);
  touch_heap(count);
  return repeat(fork_and_wait, 1);
}

int main(int argc, char **argv) {
  CHECK(argc >= 3);
  printf("%ld\n", run_case(argv[2], atol(argv[1]), argc > 3 ? atol(argv[3]) : 0));
}
