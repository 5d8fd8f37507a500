/* The child of a large process has the memory of the moment of the fork, whatever either does first.
 *
 * The LibOS copies such a child's pages late. It gives that up once a child has needed them, so each case has a parent
 * of its own. */
#include "../../support/check.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define PAGE 4096
#define SIZE (6 << 20)
#define WORDS (SIZE / 8)
#define PER_PAGE (PAGE / 8)

static uint64_t *heap, in_bss[1 << 16], generation;
static int ends[2];

static uint64_t expected(size_t index) { return index * 0x9E3779B97F4A7C15 + generation; }

static void fill(void) {
  for (size_t i = 0; i < WORDS; i += 64)
    heap[i] = in_bss[i / 64] = expected(i);
}

/* The words from `first` on, which are now at `words`. */
static void check_at(const uint64_t *words, size_t first, size_t count) {
  for (size_t i = 0; i < count; i += 64)
    CHECK(words[i] == expected(first + i) && words[i + 1] == 0);
}

static void check_pages(size_t first, size_t count) {
  check_at(heap + first * PER_PAGE, first * PER_PAGE, count * PER_PAGE);
}

static void check_all(void) {
  check_at(heap, 0, WORDS);
  for (size_t i = 0; i < WORDS; i += 64)
    CHECK(in_bss[i / 64] == expected(i));
}

static void *page(size_t index) { return heap + index * PER_PAGE; }

static void await_parent(void) { CHECK(read(ends[0], &(char){0}, 1) == 1); }

static void touches_a_little(void) {
  check_pages(generation * 7 % 1500, 2);
  memset(page(generation * 11 % 1500), 0xFF, PAGE);
}

static void reads_at_once(void) { check_all(); }

static void waits_first(void) {
  await_parent();
  check_all();
}

static void computes_first(void) {
  CHECK(fcntl(ends[0], F_SETFL, O_NONBLOCK) == 0);
  for (size_t i = 0; read(ends[0], &(char){0}, 1) != 1; i++)
    check_pages(i * 97 % 1536, 1);
  check_all();
}

static void uses_system_calls(void) {
  int own[2];
  uint64_t copy[2 * PER_PAGE];
  CHECK(pipe(own) == 0 && write(own[1], page(700), sizeof copy) == sizeof copy);
  CHECK(read(own[0], copy, sizeof copy) == sizeof copy);
  check_at(copy, 700 * PER_PAGE, 2 * PER_PAGE);
  CHECK(write(own[1], "12345678", 8) == 8 && read(own[0], (uint64_t *)page(900) + 2, 8) == 8);
  check_pages(899, 3);
  FAILS(syscall(SYS_futex, page(1100), FUTEX_WAIT_PRIVATE, 0, NULL), EAGAIN);
  unsigned char is_resident;
  CHECK(mincore(page(1300), PAGE, &is_resident) == 0 && is_resident & 1);
}

static void changes_mappings(void) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, both = PROT_READ | PROT_WRITE;
  CHECK(mmap(page(100), PAGE, both, flags, -1, 0) == page(100) && *(uint64_t *)page(100) == 0);
  CHECK(munmap(page(200), PAGE) == 0 && mmap(page(200), PAGE, both, flags, -1, 0) == page(200));
  CHECK(madvise(page(300), PAGE, MADV_DONTNEED) == 0 && mprotect(page(400), PAGE, PROT_NONE) == 0);
  CHECK(mprotect(page(400), PAGE, PROT_READ) == 0 && mlock(page(600), PAGE) == 0);
  uint64_t *moved = mremap(page(500), 2 * PAGE, 4 * PAGE, MREMAP_MAYMOVE);
  CHECK(moved != MAP_FAILED && moved[2 * PER_PAGE] == 0);
  check_at(moved, 500 * PER_PAGE, 2 * PER_PAGE);
  await_parent();
  CHECK(*(uint64_t *)page(100) == 0 && *(uint64_t *)page(200) == 0 && *(uint64_t *)page(300) == 0);
  check_pages(0, 100);
  check_pages(301, 199);
  check_pages(502, 1034);
}

/* Beside the heap lies memory that the parent has never touched. */
static void fills_new_memory(void) {
  for (size_t i = 2 * WORDS; i-- > WORDS;)
    CHECK(heap[i]++ == 0);
  check_all();
}

static void *check_in_thread(void *unused) {
  check_all();
  return NULL;
}

static void starts_threads(void) {
  pthread_t thread;
  CHECK(pthread_create(&thread, NULL, check_in_thread, NULL) == 0);
  check_all();
  CHECK(pthread_join(thread, NULL) == 0);
}

static void forks(void) { CHECK(IN_CHILD(waits_first()) == 0); }

static void fails_to_exec(void) {
  strcpy((char *)page(50) + 16, "/no such program");
  FAILS(execl((char *)page(50) + 16, "none", NULL), ENOENT);
  check_all();
}

static void stops(void) {
  CHECK(raise(SIGSTOP) == 0);
  check_all();
}

static void run(void (*child)(void), int times) {
  heap = mmap(NULL, 2 * SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(heap != MAP_FAILED && pipe(ends) == 0);
  generation = getpid();
  fill();
  while (times-- > 0) {
    pid_t pid = CHILD(child());
    check_all();
    generation++;
    fill();
    CHECK(write(ends[1], "", 1) == 1);
    CHECK(child != stops || (waitpid(pid, NULL, WUNTRACED) == pid && kill(pid, SIGCONT) == 0));
    CHECK(end_of(pid) == 0);
  }
}

static void outlives_a_killed_parent(void) {
  int result[2];
  CHECK(pipe(result) == 0);
  CHECK(IN_CHILD({
          run(touches_a_little, 0);
          pid_t parent = getpid();
          CHILD({
            CHECK(kill(parent, SIGKILL) == 0);
            while (getppid() == parent)
              usleep(100);
            check_all();
            CHECK(write(result[1], "", 1) == 1);
          });
          pause();
        }) == -SIGKILL);
  CHECK(close(result[1]) == 0 && read(result[0], &(char){0}, 1) == 1);
}

int main(void) {
  CHECK(IN_CHILD(run(touches_a_little, 40)) == 0);
  void (*const children[])(void) = {uses_system_calls, reads_at_once,  waits_first, computes_first, changes_mappings,
                                    fills_new_memory,  starts_threads, forks,       fails_to_exec,  stops};
  for (size_t i = 0; i < sizeof children / sizeof *children; i++)
    CHECK(IN_CHILD(run(children[i], 2)) == 0);
  outlives_a_killed_parent();
}
