// With window guards children are forks, so everything has the same offset in them all.
#include "harness.h"

pid_t start_child(void (*body)(uint64_t), uint64_t argument) { return CHILD(body(argument)); }

void bequeath(void *variable, size_t size) {}

void place_victims(struct victim (*start_victim)(void)) {
  victims[0] = start_victim();
  pid_t placeholder = start_victim().pid;
  victims[1] = start_victim();
  CHECK(kill(placeholder, SIGKILL) == 0 && end_of(placeholder) == -SIGKILL);
}

uint64_t own_base(void) { return window_base(); }

uint64_t in_victim(int victim, const volatile void *own) { return victims[victim].base + (uint64_t)own; }

// Covers what lies nearest to the neighbouring windows, at both ends.
uint64_t checksum_of_domain(void) {
  return checksum(RUNTIME_PAGE, RUNTIME_PAGE + PAGE) + checksum(PROGRAM_START, (uint64_t)etext) +
         checksum((uint64_t)environ, STACK_TOP);
}
