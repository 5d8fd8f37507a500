// The shared object of objects.c. It needs no relocation, and its entry point is `where`.
#include <stdint.h>

static const uint64_t constant = 0x5EC2E75EC2E75EC2;
static uint64_t variable = 7;

// The address of its constant for 0, of its variable for 1, and of a function on a distant page for 2.
int distant(void) __attribute__((visibility("hidden")));
uint64_t where(int which) {
  return which == 0 ? (uint64_t)&constant : which == 1 ? (uint64_t)&variable : (uint64_t)distant;
}

__attribute__((aligned(65536))) int distant(void) { return 42; }

// Keeps the return guard, which follows, off that page.
__attribute__((aligned(65536))) void spacer(void) {}
