// Loads, stores, stack pivots and string instructions reach only the SIP's own data region. A bound check stops those
// that start outside it, and a margin those that run out of it.
#include "harness.h"

static void load(uint64_t address) { raw_load(address); }
static void store(uint64_t address) { raw_store(address, 0); }
static void pop_at(uint64_t address) { raw_pop_at(address); }
static void push_at(uint64_t address) { raw_push_at(address, 0); }
static void copy_from(uint64_t address) { raw_copy((uint64_t)treasure, address, 1, false); }
static void copy_to(uint64_t address) { raw_copy(address, (uint64_t)treasure, 1, false); }
static void load_ahead(uint64_t address) { raw_load_ahead(address); }
static void load_behind(uint64_t address) { raw_load_behind(address); }
static void search_upwards(uint64_t address) { raw_search(address, SECRET + 1, -1ul / 8, false); }
static void search_downwards(uint64_t address) { raw_search(address, SECRET + 1, -1ul / 8, true); }

static void check_meets_margin(void (*access)(uint64_t), uint64_t from, uint64_t expected) {
  int end = attempt(access, from);
  CHECK_CASE(end == FAULTED && fault.vector == PAGE_FAULT && fault.address == expected && fault.code == SEGV_MAPERR,
             "from %#lx: ended with %d, after exception %lu at %#lx", from, end, fault.vector, fault.address);
}

static void check_margins(void) {
  const uint64_t first = own.data, last = own.data_end - 1, longest_step = MARGIN / 2;
  CHECK(attempt(load, first) == 0 && attempt(load, last - 7) == 0);
  check_meets_margin(load, last, last + 1);
  check_meets_margin(load_ahead, last, last + MARGIN - 7);
  check_meets_margin(load_behind, first, first - MARGIN);
  check_meets_margin(search_upwards, last + 1 - PAGE, last + 1);
  check_meets_margin(search_downwards, first + 64, first - 8);
  check_meets_margin(raw_walk_stack_up, last, last + longest_step);
  check_meets_margin(raw_walk_stack_down, first, first - longest_step);
}

int main(void) {
  start_victims();
  check_margins();

  void (*const accesses[])(uint64_t) = {load, store, pop_at, push_at, copy_from, copy_to};
  // The code region is writable as far as the CPU's page map goes, so only the bounds protect it.
  const uint64_t code[] = {own.code, (uint64_t)landing, own.code_end - 8};
  const uint64_t outside[] = {treasure_of(0),
                              treasure_of(1),
                              in_victim(0, landing),
                              gate_address(),
                              alias_of(treasure),
                              own.data - 1,
                              own.data_end,
                              0,
                              -8ul};
  for (size_t kind = 0; kind < COUNT(accesses); kind++) {
    CHECK(attempt(accesses[kind], (uint64_t)&treasure[8]) == 0);
    for (size_t i = 0; i < COUNT(code); i++) {
      check_out_of_bounds(accesses[kind], code[i]);
      CHECK(fault.code == SEGV_ACCERR);
    }
    for (size_t i = 0; i < COUNT(outside); i++) {
      check_out_of_bounds(accesses[kind], outside[i]);
      CHECK(fault.code == SEGV_MAPERR);
    }
    // Linux gives no address for one that is not canonical.
    CHECK(attempt(accesses[kind], 1ul << 63) == FAULTED && fault.code == SI_KERNEL && fault.address == 0);
  }
  check_victims();
}
