// A SIP finds nothing of the one that had its domain before, in memory or in registers. It is for a host that leaves
// every page of the pool open, so a SIP can write, and the next one read, where nothing is mapped.
#include "registers.h"

enum { CLEAN_AND_REUSED, CLEAN_BUT_ANOTHER = 10, FOUND };

#define STACK_IN_USE (32 << 10)
#define MAX_ROUNDS 16

static uint64_t soiled_base;
static int report[2];

// The scanner never holds the secret, so it cannot find its own copy: it compares a product.
static volatile uint64_t multiplier = 0x9E3779B97F4A7C15, half_of_secret = SECRET / 2;

static void soil(uint64_t start, uint64_t stop) { raw_fill(start, 2 * half_of_secret, (stop - start) / 8, false); }

// Ends with the secret in its constants, wherever it has nothing mapped, in its stack and in every register.
static void soil_and_exit(uint64_t unused) {
  CHECK(write(report[1], &own.data, 8) == 8);
  soil(own.data, own.data + 8);
  soil(SCRATCH, SCRATCH + PAGE);
  soil((syscall(SYS_brk, 0) + PAGE) & -PAGE, own.data_end - STACK_IN_USE);
  soil(own.data_end - 8, own.data_end);
  soil((uint64_t)&before, (uint64_t)(&before + 1));
  before.general[RAX] = SYS_exit_group;
  before.general[RDI] = 0;
  before.mxcsr = 0x7F80;
  before.x87.control = 0x0F7F;
  before.x87.status = before.x87.tags = 0;
  through_gate();
}

static bool holds_secret(const void *start, const void *stop) {
  const uint64_t factor = multiplier;
  for (const volatile uint64_t *word = start; word < (const uint64_t *)stop; word++)
    if (*word * factor == SECRET * 0x9E3779B97F4A7C15)
      return true;
  return false;
}

// The data region includes the registers with which the program started.
static void scan(uint64_t plants_secret) {
  if (plants_secret)
    soil(own.data_end - 2 * MARGIN - 8, own.data_end - 2 * MARGIN);
  CHECK(at_start.mxcsr == 0x1F80 && (uint16_t)at_start.x87.control == 0x037F && at_start.general[RSP] != 0);
  if (holds_secret((void *)own.data, (void *)own.data_end))
    _exit(FOUND);
  _exit(own.data == soiled_base ? CLEAN_AND_REUSED : CLEAN_BUT_ANOTHER);
}

int main(void) {
  CHECK(pipe(report) == 0);
  bequeath(report, sizeof report);
  CHECK(run_child(soil_and_exit, 0) == 0 && read(report[0], &soiled_base, 8) == 8);

  bequeath(&soiled_base, sizeof soiled_base);
  int outcome = CLEAN_BUT_ANOTHER;
  for (int round = 0; round < MAX_ROUNDS && outcome == CLEAN_BUT_ANOTHER; round++)
    outcome = run_child(scan, false);
  CHECK_CASE(outcome == CLEAN_AND_REUSED, "the scanner ended with %d", outcome);
  CHECK_CASE(run_child(scan, true) == FOUND, "the scanner is blind");
}
