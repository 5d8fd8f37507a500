// No register crosses but the arguments and the result. This program is both the shield "crossing" and its caller.
//
// Each side loads every register with values that have its own mark, and looks for the other's in all that it finds
// afterwards, and in the frames of the signals that timers send to both.
#include "puppet.h"
#include "registers.h"

#include <sched.h>
#include <sys/time.h>
#include <ucontext.h>

#define ROUNDS 20000
enum { R8 = 8, R9, R10 };

// Never in a register or on the stack but for the crossing itself, so that finding one proves that it has crossed.
static const volatile uint8_t marks[2][4] = {{0xC7, 0x3A, 0x91, 0x5E}, {0x6D, 0xE2, 0x4B, 0xB8}};
static int side;
static volatile long frames;

static void mark(void *memory, size_t size) {
  for (size_t i = 0; i < size; i++)
    ((volatile uint8_t *)memory)[i] = marks[side][i % 4];
}

static void check_unmarked(const void *memory, size_t size, const char *what) {
  const volatile uint8_t *bytes = memory, *other = marks[!side];
  for (size_t i = 0; i + 4 <= size; i++)
    CHECK_CASE(bytes[i] != other[0] || bytes[i + 1] != other[1] || bytes[i + 2] != other[2] || bytes[i + 3] != other[3],
               "side %d found the other's mark at byte %zu of %s", side, i, what);
}

static void check_frame(int signal, siginfo_t *info, void *context) {
  check_unmarked(&((ucontext_t *)context)->uc_mcontext, sizeof(mcontext_t), "a frame");
  check_unmarked(((ucontext_t *)context)->uc_mcontext.fpregs, 832, "a frame's vectors");
  frames++;
}

static void choose_registers(long number) {
  mark(&before, sizeof before);
  before.general[RAX] = number;
  before.flags = random();
  // Any rounding and any flags, and sometimes an x87 exception that is pending.
  before.mxcsr = random() & 0xFFFF;
  before.x87.control = 0x40 | (random() & 0xF3F);
  before.x87.status = random() % 2 ? 0 : random() & 0x7F3F;
  before.x87.tags = random() % 2 ? 0 : 0xFFFF;
}

static void cross(unsigned changed) {
  through_gate();
  check_unmarked(&after, sizeof after, "the registers");
  for (int i = RDX; i < 16; i++)
    CHECK_CASE(i == RSP || changed >> i & 1 || after.general[i] == before.general[i], "side %d, register %d", side, i);
  CHECK(after.flags == before.flags && memcmp(after.spill, before.spill, sizeof after.spill) == 0);
  // Each call starts with the controls that the seat had at its first `serve`.
  static struct registers first;
  if (side == 0 || first.x87.control == 0)
    first.mxcsr = before.mxcsr, first.x87.control = before.x87.control;
  CHECK(after.mxcsr == first.mxcsr && (uint16_t)after.x87.control == first.x87.control);
  CHECK((uint16_t)after.x87.status == 0 && (uint16_t)after.x87.tags == 0xFFFF);
}

static void start_timer(void) {
  handle(SIGALRM, check_frame, 0);
  CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, NULL) == 0);
}

static void be_shield(void) {
  side = 1;
  check_unmarked(&at_start, sizeof at_start, "the first registers");
  start_timer();
  uint64_t thread_pointer = raw_thread_pointer();
  for (uint64_t answer = 0;; answer = after.general[RAX] == SHIELD_ADD_SEAT ? EAGAIN : frames) {
    choose_registers(SHIELD_GATE_SERVE);
    before.general[RDI] = answer;
    before.general[RSI] = 0;
    cross(1 << RDI | 1 << RSI | 1 << RDX | 1 << R8 | 1 << R9);
    CHECK(raw_thread_pointer() == thread_pointer);
  }
}

int main(int count, char **arguments) {
  if (strcmp(arguments[0], "crossing") == 0)
    be_shield();
  // The shield starts while its caller's registers are marked.
  choose_registers(SYS_open);
  before.general[RDI] = (uint64_t)"/dev/shields/crossing";
  before.general[RSI] = O_RDWR;
  before.x87.status = 0;
  through_gate();
  int shield = after.general[RAX];
  CHECK(shield >= 0);

  start_timer();
  uint64_t thread_pointer = raw_thread_pointer();
  for (long round = 0; round < ROUNDS || frames < 20 || after.general[RDX] < 20; round++) {
    choose_registers(SHIELD_GATE_CALL);
    before.general[RDI] = shield;
    before.general[RSI] = before.general[RDX] = before.general[R10] = before.general[R8] = before.general[R9] = 0;
    cross(1 << RDX);
    CHECK(after.general[RAX] == 0 && raw_thread_pointer() == thread_pointer);
  }
}
