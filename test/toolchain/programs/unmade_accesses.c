/* A bad pointer does no harm until something is accessed through it, so no guard may check it sooner. */
#include "opaque.h"

NOINLINE static long sum(const int *values, size_t count) {
  long total = 0;
  for (size_t at = 0; at < count; at++)
    total += values[at];
  return total;
}

/* With AVX2 this becomes masked loads and stores. */
NOINLINE static void add_chosen(int *restrict to, const int *restrict from, const int *restrict chosen, size_t count) {
  for (size_t at = 0; at < count; at++)
    if (chosen[at])
      to[at] += from[at];
}

NOINLINE static void count_into(volatile int *counter, int rounds) {
  for (int round = 0; round < rounds; round++)
    if (OPAQUE(counter))
      ++*counter;
}

/* The base is far outside the array, and only the sum is an address. */
NOINLINE static long sum_from(uintptr_t base, size_t first, size_t end) {
  long total = 0;
  for (size_t at = first; at < end; at++)
    total += *(const int *)(base + 4 * at);
  return total;
}

int main(void) {
  enum { COUNT = 256 };
  static int to[COUNT], from[COUNT], chosen[COUNT];
  int *null = OPAQUE((int *)NULL);

  CHECK(sum(null, OPAQUE(0)) == 0);
  count_into(null, OPAQUE(10));
  __builtin_prefetch(null);
  __builtin_prefetch(OPAQUE((char *)-4096), 1);
  size_t none = 0;
  int *source = null, *destination = null;
  __asm__ volatile("rep movsb" : "+S"(source), "+D"(destination), "+c"(none)::"memory");

  add_chosen(null, null, OPAQUE(&chosen[0]), OPAQUE(COUNT));
  for (int at = 0; at < COUNT; at++)
    from[at] = at, chosen[at] = at % 50 == 0;
  add_chosen(OPAQUE(&to[0]), OPAQUE(&from[0]), OPAQUE(&chosen[0]), OPAQUE(COUNT));
  CHECK(sum(to, COUNT) == 750);

  size_t far = OPAQUE((size_t)1 << 40);
  CHECK(sum_from((uintptr_t)to - 4 * far, far, far + COUNT) == 750);
}
