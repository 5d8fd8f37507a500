// Random calls to shields that answer at random must not panic or hang the LibOS, or disturb a victim.
//
//     fuzz_gate FIRST_SEED SECONDS
//
// Each seed gets a fresh process, with three threads that call, close, connect and fork. Its shields answer with wild
// lengths, inboxes and errors, and make wild system calls.
#include "puppet.h"

#include <pthread.h>

#define THREADS 3
#define STEPS 400
#define ARENA_SIZE (64 * PAGE)

static char *arena;
static _Atomic int connections[] = {-1, -1, -1};

static void reconnect(uint64_t *state) {
  // A wild shield that others share could hold a killed caller for ever, so those are only called wildly.
  bool is_wild = next_random(state) % 4;
  int fresh = open(is_wild ? "/dev/shields/wild" : "/dev/shields/shared", O_RDWR);
  if (is_wild)
    try(fresh, GO_WILD, next_random(state) | 1);
  close(__c11_atomic_exchange(&connections[next_random(state) % COUNT(connections)], fresh, __ATOMIC_SEQ_CST));
}

static void call_wildly(uint64_t *state) {
#define WILD wild_value(state, arena, ARENA_SIZE)
  struct shield_block block = {{WILD}};
  for (size_t i = 0; i < COUNT(block.buffers); i++)
    if (next_random(state) % 2)
      block.buffers[i] = (struct shield_buffer){(uint64_t)arena + next_random(state) % PAGE, next_random(state) % 9000,
                                                next_random(state) % 9000};
  uint64_t *field = (uint64_t *)block.buffers + next_random(state) % 16;
  *field = next_random(state) % 2 ? WILD : *field;

  const enum function harmless[] = {SUM, INVERT, REFUSE, HOLDS, CRASH};
  uint64_t function = harmless[next_random(state) % (COUNT(harmless) - (next_random(state) % 50 > 0))];
  uint64_t arguments[6] = {connections[next_random(state) % COUNT(connections)], function, WILD, WILD, WILD,
                           next_random(state) % 4 ? (uint64_t)&block : 0};
  if (next_random(state) % 8 == 0)
    arguments[next_random(state) % 2 ? 0 : 5] = WILD;
  else if (next_random(state) % 16 == 0)
    arguments[1] = WILD | 0x100;
  raw_syscall(next_random(state) % 64 ? SHIELD_GATE_CALL : SHIELD_GATE_SERVE, arguments, false);
}

static void *act_at_random(void *seed) {
  uint64_t state = (uint64_t)seed;
  for (int step = 0; step < STEPS; step++) {
    int choice = next_random(&state) % 100;
    if (choice < 3 || step < 2)
      reconnect(&state);
    else if (choice == 3 && fork() == 0)
      call_wildly(&state), _exit(0);
    else if (choice == 4)
      madvise(arena, ARENA_SIZE, MADV_DONTNEED);
    else
      call_wildly(&state);
  }
  return NULL;
}

static void fuzz(uint64_t seed) {
  CHECK(setpgid(0, 0) == 0);
  for (int fd = 0; fd < 64; fd++)
    close(fd);
  arena = mmap(NULL, ARENA_SIZE, PROT_READ | PROT_WRITE, (seed % 2 ? MAP_SHARED : MAP_PRIVATE) | MAP_ANONYMOUS, -1, 0);
  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    CHECK(pthread_create(&threads[i], NULL, act_at_random, (void *)next_random(&seed)) == 0);
  for (int i = 0; i < THREADS; i++)
    pthread_join(threads[i], NULL);
}

int main(int count, char **arguments) {
  CHECK(count == 3);
  start_victims();
  int bystander = connect_to("worldly");
  uint64_t bystanders_treasure = ask(bystander, TREASURE, 0);
  uint64_t deadline = milliseconds_on(CLOCK_MONOTONIC) + 1000 * atol(arguments[2]), seed, finished = 0;
  for (seed = atol(arguments[1]); milliseconds_on(CLOCK_MONOTONIC) < (long)deadline || finished == 0; seed++) {
    dprintf(1, "seed %lu\n", seed);
    pid_t child = start_child(fuzz, seed);
    finished += wait_at_most(child, 150) == 0;
    kill(-child, SIGKILL);
  }
  check_victims();
  CHECK(ask(bystander, LOAD, bystanders_treasure) == SECRET);
  printf("%lu seeds, %lu ran to their end\n", seed - atol(arguments[1]), finished);
}
