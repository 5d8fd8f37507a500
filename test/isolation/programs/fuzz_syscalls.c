// Random system calls from several threads must not panic or hang the LibOS, or disturb a victim.
//
//     fuzz_syscalls FIRST_SEED SECONDS [exhausted]
//
// Each seed gets a fresh, unprivileged process, which may well wreck itself. The seed fixes each thread's choices but
// not how the threads interleave. It is printed first, so the last line names the one that was running.
#include "openings.h"
#include "pressure.h"

#include <occlum/shield_gate.h>
#include <pthread.h>
#include <sys/stat.h>

#define THREADS 4
#define CALLS_PER_SEED 16
#define OPENINGS_PER_SEED 8
#define STEPS_PER_THREAD 3000
#define MILLISECONDS_PER_SEED (250 * SLOWDOWN)
#define LAST_NUMBER 470
#define PICK(array) ((array)[next() % COUNT(array)])

static struct {
  long numbers[LAST_NUMBER + 4];
  size_t count;
} calls;
static _Thread_local uint64_t state;

// splitmix64
static uint64_t next(void) {
  uint64_t value = state += 0x9E3779B97F4A7C15;
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

static const char *const paths[] = {
    "a",
    "b",
    "d",
    "d/a",
    "d/d",
    "link",
    "fifo",
    ".",
    "..",
    "",
    "/",
    "d/../d/",
    "a/",
    "/tmp/fuzz/a",
    "/tmp/fuzz/d",
    "/root/fuzz/a",
    "/root/fuzz/d",
    "/dev/null",
    "/dev/zero",
    "/dev/urandom",
    "/dev/ptmx",
    "/dev/pts/0",
    "/dev/fd/3",
    "/proc",
    "/proc/self/fd/4",
    "/proc/self/maps",
    "/proc/self/stat",
    "/proc/self/cwd",
    "/proc/1/status",
    "/proc/self/comm",
    "/proc/self/fdinfo/3",
    "/proc/sysvipc/sem",
    "/sys/devices/system/cpu/cpu0/topology/core_id",
    "user.a",
    "/bin",
};

static uint64_t edge(void) {
  const uint64_t edges[] = {
      -1ul,       -2ul,      -PAGE, (uint64_t)AT_FDCWD, INT32_MAX, 1ul << 31, UINT32_MAX, DOMAIN_END, INT64_MAX,
      1ul << 63,  PAGE - 1,  PAGE,  PAGE + 1,           2 * PAGE,  1 << 16,   1 << 20,    999999999,  1000000000,
      FIXED_PAGE, STACK_TOP, 0777,  O_RDWR | O_CREAT,
  };
  return PICK(edges);
}

// The commands of ioctl and fcntl, and flags that work together in mmap and clone, which chance would never find.
static uint64_t command(void) {
  const uint64_t choices[] = {0x5400 + next() % 0x60,
                              0x80045430,
                              0x40045431,
                              1024 + next() % 16,
                              128 + next() % 16,
                              MAP_PRIVATE | MAP_ANONYMOUS,
                              MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED,
                              0x10F00,
                              0x4111};
  return PICK(choices);
}

static uint64_t argument(void) {
  switch (next() % 20) {
  case 0 ... 2:
    return 0;
  case 3 ... 5:
    return next() % 4;
  case 6 ... 8:
    return next() % 20;
  case 9:
    return next() % 70;
  case 10 ... 12:
    return ARENA + next() % (ARENA_PAGES * PAGE / 8) * 8;
  case 13:
    return ARENA + next() % (ARENA_PAGES + 1) * PAGE - (next() % 4 ? 0 : next() % 16);
  case 14 ... 15:
    return (uint64_t)PICK(paths);
  case 16:
    return edge();
  case 17:
    return command();
  case 18:
    return 1ul << next() % 32 | (next() % 2) << next() % 32;
  default: {
    const uint64_t foreign[] = {treasure_of(next() % VICTIMS),
                                victims[next() % VICTIMS].pid,
                                gate_address(),
                                (uint64_t)landing,
                                getpid(),
                                gettid(),
                                next()};
    return PICK(foreign);
  }
  }
}

static void interrupt(int signal, siginfo_t *info, void *context) {
  // kill and clone send these too, but only a real fault keeps coming back.
  static _Atomic int faults;
  if ((signal == SIGSEGV || signal == SIGBUS || signal == SIGILL) && ++faults > 100)
    _exit(2);
}

// Catches every signal, so that a call that blocks can be interrupted and few that signal the fuzzer end it.
static void catch_signals(void) {
  struct sigaction action = {.sa_sigaction = interrupt, .sa_flags = SA_SIGINFO};
  for (int signal = 1; signal < NSIG; signal++)
    sigaction(signal, &action, NULL);
  sigprocmask(SIG_SETMASK, &action.sa_mask, NULL);
}

// A system call, and the arguments that have got furthest into it.
struct lead {
  struct call call;
  long result;
  bool seen_errors[256];
};

// Changes a few arguments. Success, or an error that is new for this call, is taken to mean that a check was passed.
static void follow(struct lead *lead) {
  struct call call = lead->call;
  while (next() % 2)
    call.arguments[next() % 2 ? next() % 3 : next() % 6] = argument();
  long result = wild_syscall(call.number, call.arguments);
  if (result == 0 && (call.number == SYS_rt_sigprocmask || call.number == SYS_rt_sigaction))
    catch_signals();

  uint8_t error = result < 0 ? -result : 0;
  if (result >= 0 || result == lead->result || !lead->seen_errors[error]) {
    lead->call = call;
    lead->result = result;
  }
  lead->seen_errors[error] = true;
}

// The threads of one seed share a few calls, so that they go deep and race with each other.
static struct call chosen[CALLS_PER_SEED];
static _Atomic int running = THREADS;

static void *call_at_random(void *seed) {
  state = (uint64_t)seed;
  struct lead leads[CALLS_PER_SEED] = {0};
  for (int step = 0; step < STEPS_PER_THREAD; step++) {
    // A lead that started from an opening goes back to it now and then.
    int i = next() % CALLS_PER_SEED;
    if (leads[i].call.number != chosen[i].number || (i < OPENINGS_PER_SEED && next() % 8 == 0))
      leads[i].call = chosen[i];
    follow(next() % 2000 ? &leads[i] : &(struct lead){.call.number = argument()});
  }
  // Exiting would need libc's state, which the calls may have wrecked.
  for (running--;;)
    pause();
}

// The arena's words are arguments too, so structures in it point at each other. Half are pairs of 32-bit fields.
static void fill_arena(void) {
  uint64_t *words = mmap((void *)ARENA, ARENA_PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  CHECK(words == (void *)ARENA);
  for (size_t i = 0; i < ARENA_PAGES * PAGE / 8; i++)
    words[i] = i < ARENA_PAGES * PAGE / 16 ? argument() : next() % 3 ? next() % 4 : argument() << 32 | next() % 20;
}

static _Noreturn void fuzz(uint64_t seed) {
  state = seed;
  CHECK(chdir(seed % 2 ? "/tmp/fuzz" : "/root/fuzz") == 0);
  become_nobody();
  open_one_of_each(next() % 2 ? SOCK_STREAM : SOCK_DGRAM);
  fill_arena();
  catch_signals();
  for (int i = 0; i < CALLS_PER_SEED; i++)
    chosen[i] = i < OPENINGS_PER_SEED ? with_ids(PICK(openings)) : (struct call){calls.numbers[next() % calls.count]};

  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++)
    CHECK(pthread_create(&threads[i], NULL, call_at_random, (void *)next()) == 0);
  // Signals get the threads out of calls that would block for ever.
  for (; running > 0; usleep(100))
    for (int i = 0; i < THREADS; i++)
      pthread_kill(threads[i], SIGUSR1);
  _exit(0);
}

static void probe(uint64_t number) {
  become_nobody();
  ualarm(2000, 0);
  _exit(wild_syscall(number, (uint64_t[6]){0}) == -ENOSYS);
}

// Time goes to the calls that exist. Those that end the caller come up only through the rare random number.
static void find_system_calls(void) {
  for (long number = 0; number <= LAST_NUMBER; number++)
    if (number != SYS_exit && number != SYS_exit_group && number != SYS_rt_sigreturn && run_child(probe, number) != 1)
      calls.numbers[calls.count++] = number;
  calls.numbers[calls.count++] = SYS_release;
  // With no shield, these only refuse. test/shields has a fuzzer that gets further.
  calls.numbers[calls.count++] = SHIELD_GATE_CALL;
  calls.numbers[calls.count++] = SHIELD_GATE_SERVE;
  CHECK(calls.count > 100);
  bequeath(&calls, sizeof calls);
}

int main(int count, char **arguments) {
  CHECK(count >= 3);
  bool is_exhausted = count > 3;
  start_victims();
  find_system_calls();
  umask(0);
  CHECK(mkdir("/tmp/fuzz", 0777) == 0 && mkdir("/root/fuzz", 0777) == 0 && chmod("/root", 0755) == 0);
  if (is_exhausted)
    start_pressure();

  uint64_t deadline = milliseconds_on(CLOCK_MONOTONIC) + 1000 * atol(arguments[2]), finished = 0,
           first = atol(arguments[1]), seed;
  for (seed = first; milliseconds_on(CLOCK_MONOTONIC) < deadline; seed++) {
    dprintf(1, "seed %lu\n", seed);
    finished += wait_at_most(start_child(fuzz, seed), MILLISECONDS_PER_SEED) == 0;
    kill_nobodies();
    if (is_exhausted)
      keep_up_pressure();
  }
  if (is_exhausted)
    end_pressure();
  check_victims();
  printf("%zu system calls, %lu seeds, %lu ran to their end\n", calls.count, seed - first, finished);
  CHECK_CASE(finished > 0, "the fuzzer never got far");
}
