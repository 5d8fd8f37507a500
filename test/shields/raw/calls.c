// What a call carries, and who may make one. These cases need no fork.
#include "puppet.h"

#include <pthread.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/stat.h>

static long with_block(int shield, enum function function, uint64_t word, struct shield_block *block) {
  return shield_gate_call(shield, function, word, 0, 0, block, &word);
}

static void words_and_identity(void) {
  int first = connect_to("shared"), second = connect_to("shared");
  uint64_t sum;
  CHECK(shield_gate_call(first, SUM, 1ul << 63, 20, 300, NULL, &sum) == 0 && sum == (1ul << 63) + 320);
  struct shield_block block = {.words = {1, 2, 3, 4, 5, 6, 7, 8}};
  CHECK(shield_gate_call(first, SUM, 100, 0, 0, &block, &sum) == 0 && sum == 136);
  CHECK(ask(first, PROCESS, 0) == (uint64_t)getpid() && ask(first, USER, 0) == 0);
  CHECK(ask(first, CONNECTION, 0) != ask(second, CONNECTION, 0));
  CHECK(ask(first, CONNECTION, 0) == ask(dup(first), CONNECTION, 0));
  CHECK(ask(first, COUNT_UP, 5) == 5 && ask(second, COUNT_UP, 1) == 6);
  CHECK(seteuid(33) == 0 && ask(first, USER, 0) == 33);
}

static void descriptors_are_reused(void) {
  int first = connect_to("private"), second = connect_to("private");
  CHECK(ask(second, COUNT_UP, 20) == 20 && ask(first, COUNT_UP, 1) == 1);
  CHECK(dup2(second, first) == first && ask(first, COUNT_UP, 1) == 21);
  CHECK(close(first) == 0 && try(first, SUM, 0) == -EBADF);
  CHECK(connect_to("private") == first && ask(first, COUNT_UP, 1) == 1);
  CHECK(syscall(SYS_close_range, first, first, 0) == 0 && try(first, SUM, 0) == -EBADF);
  // A caller with one thread can need no second seat.
  CHECK(ask(second, SEATS, 0) == 1);
}

static void buffers(void) {
  // Each virtual CPU has a seat, and so an inbox, that it prefers.
  CHECK(sched_setaffinity(0, sizeof(cpu_set_t), &(cpu_set_t){{1}}) == 0);
  int shield = connect_to("shared");
  // Across several pages that have never been touched, and several steps of the copy. Then over old bytes.
  const size_t sizes[] = {1, 63, PAGE + 1, INBOX_SIZE - 64, PAGE, 64, 2};
  for (size_t i = 0; i < COUNT(sizes); i++) {
    size_t size = sizes[i];
    uint8_t *bytes = calloc(size + 1, 1), input[] = {1, 2, 3};
    for (size_t at = 0; at < size / 2; at++)
      bytes[at] = at % 251;
    bytes[size - 1] = bytes[size] = 7;
    struct shield_block block = {.buffers = {{(uint64_t)input, 3, 0}, {0}, {(uint64_t)bytes, size / 2, size}}};
    CHECK(with_block(shield, INVERT, size, &block) == 0);
    for (size_t at = 0; at < size; at++)
      CHECK_CASE(bytes[at] == (uint8_t)~(at < size / 2 ? at % 251 : 0), "byte %zu of %zu", at, size);
    CHECK(bytes[size] == 7 && input[0] == 1 && block.buffers[0].written == 0 && block.buffers[2].written == size);
    CHECK(block.words[0] == 0 && block.buffers[2].address == (uint64_t)bytes && block.buffers[2].room == size);
  }
  char text[] = "abcd";
  struct shield_block block = {.buffers = {{(uint64_t)text, 4, 4}}};
  CHECK(with_block(shield, INVERT, 1, &block) == 0 && text[0] == ~'a' && strcmp(text + 1, "bcd") == 0);
}

static void bad_calls(void) {
  int shield = connect_to("shared");
  CHECK(try(-1, SUM, 0) == -EBADF && try(1, SUM, 0) == -EBADF);
  CHECK(try(open("/dev/shields/shared", O_PATH), SUM, 0) == -EBADF);
  CHECK(try(shield, SHIELD_CLOSED, 0) == -EINVAL && try(shield, SHIELD_ADD_SEAT, 0) == -EINVAL);
  FAILS(syscall(SHIELD_GATE_CALL, shield, (1ul << 32) + SUM, 0, 0, 0, 0), EINVAL);
  CHECK(with_block(shield, SUM, 0, (void *)8) == -EFAULT);

  char *page = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(munmap(page + PAGE, PAGE) == 0);
  const uint64_t own = (uint64_t)page;
  const struct {
    struct shield_buffer buffers[2];
    int error;
  } cases[] = {
      {{{0, 1, 0}}, EINVAL},
      {{{0, 0, 1}}, EINVAL},
      {{{own, PAGE + 1, 0}}, EFAULT},
      {{{own + PAGE - 4, 0, 8}}, EFAULT},
      {{{(uint64_t)"constant", 8, 8}}, EFAULT},
      {{{-4ul, 8, 0}}, EFAULT},
      {{{own + (1ul << 32), 8, 0}}, EFAULT},
      {{{own, 0, INBOX_SIZE + 1}}, E2BIG},
      {{{own, SHIELD_MAX_BYTES + 1, 0}}, E2BIG},
      {{{own, 1, 0}, {own, -1ul, 0}}, E2BIG},
      {{{own, 1, 0}, {own, 0, -64ul}}, E2BIG},
  };
  for (size_t i = 0; i < COUNT(cases); i++) {
    struct shield_block block = {.buffers = {cases[i].buffers[0], cases[i].buffers[1]}};
    long status = with_block(shield, INVERT, 8, &block);
    CHECK_CASE(status == -cases[i].error, "case %zu gave %ld", i, status);
  }
  CHECK(ask(shield, CLOSED, 0) == 0);
  FAILS(read(shield, page, 1), EINVAL);
  FAILS(mmap(NULL, PAGE, PROT_READ, MAP_SHARED, shield, 0), ENODEV);
}

static void callers(void) {
  FAILS(open("/dev/shields/none", O_RDWR), ENOENT);
  FAILS(open("/dev/shields/stillborn", O_RDWR), EOWNERDEAD);
  FAILS(open("/dev/shields/for-another", O_RDWR), EACCES);
  FAILS(open("/dev/shields/for-33", O_RDWR), EACCES);
  int early = connect_to("shared");
  CHECK(ask(connect_to("for-calls"), SUM, 1) == 1);
  CHECK(setuid(33) == 0);
  FAILS(open("/dev/shields/shared", O_RDWR), EACCES);
  CHECK(ask(connect_to("for-33"), SUM, 1) == 1 && ask(connect_to("private"), SUM, 1) == 1 && ask(early, SUM, 1) == 1);
}

static void nothing_is_inherited(void) {
  sigset_t all;
  sigfillset(&all);
  CHECK(sigprocmask(SIG_BLOCK, &all, NULL) == 0 && open("/", O_RDONLY) == 3 && chdir("/tmp") == 0);
  struct rlimit limit = {10, 10};
  CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
  umask(0777);
  int shield = connect_to("shared");
  char directory[8];
  CHECK(ask(shield, INHERITANCE, 0) == 0 && INSIDE(shield, SYS_umask, N(0)) == 022);
  CHECK(INSIDE(shield, SYS_getrlimit, N(RLIMIT_NOFILE), BYTES(limit)) == 0 && limit.rlim_cur == 1024);
  CHECK(INSIDE(shield, SYS_getcwd, BYTES(directory), N(sizeof directory)) == 2 && strcmp(directory, "/") == 0);
}

static int meeting, most_seats;

static void *meet(void *unused) {
  ask(meeting, MEET, most_seats);
  for (int i = 0; i < 2000; i++)
    ask(meeting, COUNT_UP, 1);
  return NULL;
}

static void seats(void) {
  cpu_set_t cpus;
  CHECK(sched_getaffinity(0, sizeof cpus, &cpus) == 0);
  most_seats = 2 * CPU_COUNT(&cpus);
  meeting = connect_to("shared");
  ask(meeting, SUM, 0);
  CHECK(ask(meeting, SEATS, 0) == 2);
  pthread_t threads[most_seats + 3];
  for (size_t i = 0; i < COUNT(threads); i++)
    CHECK(pthread_create(&threads[i], NULL, meet, NULL) == 0);
  for (size_t i = 0; i < COUNT(threads); i++)
    CHECK(pthread_join(threads[i], NULL) == 0);
  CHECK(ask(meeting, SEATS, 0) == (uint64_t)most_seats && ask(meeting, COUNT_UP, 0) == 2000 * COUNT(threads));
}

static void own_signals(void) {
  int shield = connect_to("shared");
  CHECK(ask(shield, SIGNAL_SELF, 0) == EINTR);
  // Nobody could continue it.
  CHECK(INSIDE(shield, SYS_tkill, N(INSIDE(shield, SYS_gettid)), N(SIGSTOP)) == 0 && ask(shield, SUM, 4) == 4);
}

static void each_keeps_to_its_own_memory(void) {
  fill_treasure(SECRET + 1);
  int shield = connect_to("shared");
  uint64_t own = in_enclave(treasure), other = ask(shield, TREASURE, 0), seen = 0;
  CHECK(own != other && ask(shield, LOAD, other) == SECRET);
  long status = shield_gate_call(shield, LOAD, own, 0, 0, NULL, &seen);
  CHECK((status == 0 || status == -EOWNERDEAD) && seen != SECRET + 1);
  shield_gate_call(connect_to("shared"), STORE, own, 1, 0, NULL, &seen);
  CHECK(treasure_holds(SECRET + 1));
  struct shield_block block = {.buffers = {{ask(shield = connect_to("shared"), TREASURE, 0), 8, 8}}};
  CHECK(with_block(shield, INVERT, 8, &block) == -EFAULT);
}

RUN_CASES(CASE(words_and_identity), CASE(descriptors_are_reused), CASE(buffers), CASE(bad_calls), CASE(callers),
          CASE(nothing_is_inherited), CASE(seats), CASE(own_signals), CASE(each_keeps_to_its_own_memory))
