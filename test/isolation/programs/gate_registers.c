// The gate keeps every register but RAX and RCX, and leaves the stack alone, while other SIPs run with other values.
#include "registers.h"

#define ROUNDS 300

static void randomise(void *memory, size_t size) {
  for (size_t i = 0; i < size; i++)
    ((uint8_t *)memory)[i] = random();
}

static void choose_registers(long number) {
  randomise(&before, sizeof before);
  before.general[RAX] = number;
  before.mxcsr &= 0xFFFF;
  // Any precision and rounding, with all exceptions masked and none pending, and every register in use.
  before.x87.control = 0x7F | (before.x87.control & 0xE00);
  before.x87.status &= 0x7F3F;
  before.x87.tags = 0;
  // An x87 that is as a program starts with it is not loaded again. One bit in an empty register makes a difference.
  if (random() % 2) {
    memset(&before.x87, 0, sizeof before.x87);
    before.x87.control = 0x37F;
    before.x87.tags = 0xFFFF;
    ((uint8_t *)before.x87.stack)[random() % sizeof before.x87.stack] = random() % 2;
  }
  // An SSE-only program takes another path through the gate. One bit in an upper half makes a difference.
  if (random() % 2) {
    for (int i = 0; i < 16; i++)
      before.vectors[i][2] = before.vectors[i][3] = 0;
    before.vectors[random() % 16][2 + random() % 2] = random() % 2;
  }
}

static void check_kept(long number) {
  // After a fork RSP has another window's base.
  CHECK((uint32_t)after.general[RSP] == (uint32_t)before.general[RSP]);
  CHECK((after.general[RSP] & -WINDOW_SIZE) == window_base());
  CHECK_CASE(after.general[RCX] < WINDOW_SIZE, "call %ld left %#lx in RCX", number, after.general[RCX]);
  for (int i = RDX; i < 16; i++)
    CHECK_CASE(i == RSP || after.general[i] == before.general[i], "call %ld, register %d", number, i);
  CHECK_CASE(memcmp(after.vectors, before.vectors, sizeof after.vectors) == 0, "call %ld", number);
  CHECK_CASE(after.flags == before.flags, "call %ld: %#lx became %#lx", number, before.flags, after.flags);
  CHECK_CASE(memcmp(after.spill, before.spill, sizeof after.spill) == 0 && after.mxcsr == before.mxcsr, "call %ld",
             number);
  CHECK_CASE((uint16_t)after.x87.control == before.x87.control && (uint16_t)after.x87.status == before.x87.status,
             "call %ld", number);
  CHECK_CASE(memcmp(after.x87.stack, before.x87.stack, sizeof after.x87.stack) == 0, "call %ld", number);
}

static void call(long number, int count, const uint64_t arguments[]) {
  const int registers[] = {RDI, RSI, RDX};
  choose_registers(number);
  for (int i = 0; i < count; i++)
    before.general[registers[i]] = arguments[i];
  through_gate();
  check_kept(number);
}

static void clobber_in_handler(int signal, siginfo_t *info, void *context) {
  CHECK_CASE(!(raw_flags() & 0x400), "a handler started with DF set");
  __asm__ volatile("vzeroall; fninit" ::: "memory");
}

static void exercise(int seed) {
  srandom(seed);
  handle(SIGUSR1, clobber_in_handler, 0);
  static char buffer[8192];
  const struct timespec moment = {0, 20000};
  int ends[2];
  CHECK(pipe(ends) == 0);
  for (int round = 0; round < ROUNDS; round++) {
    call(SYS_getppid, 0, NULL);
    call(1000, 0, NULL);
    CHECK(after.general[RAX] == (uint64_t)-ENOSYS);
    call(SYS_sched_yield, 0, NULL);
    call(SYS_nanosleep, 2, (uint64_t[]){(uint64_t)&moment, 0});
    call(SYS_getrandom, 3, (uint64_t[]){(uint64_t)buffer, sizeof buffer, 0});
    call(SYS_write, 3, (uint64_t[]){ends[1], (uint64_t)buffer, sizeof buffer});
    call(SYS_read, 3, (uint64_t[]){ends[0], (uint64_t)buffer, sizeof buffer});
    CHECK(after.general[RAX] == sizeof buffer && treasure_holds(DECOY));
    call(SYS_write, 3, (uint64_t[]){1, (uint64_t)".", round % 50 == 0}); // leaves the enclave
    call(SYS_kill, 2, (uint64_t[]){getpid(), SIGUSR1});
    if (round % 10 == 0) {
      call(SYS_fork, 0, NULL);
      if (after.general[RAX] == 0)
        _exit(0);
      CHECK(end_of(after.general[RAX]) == 0);
    }
  }
}

int main(void) {
  start_victims();
  pid_t children[4];
  for (size_t i = 0; i < COUNT(children); i++)
    children[i] = CHILD(exercise(i));
  for (size_t i = 0; i < COUNT(children); i++)
    CHECK(end_of(children[i]) == 0);

  // With no stack at all: the call returns to a label that exits.
  CHECK(run_child(raw_gate_on_stack, 0) == 0);
  CHECK(run_child(raw_gate_on_stack, treasure_of(0) + PAGE) == 0);
  check_victims();
}
