// The caller of liar.c.
#include "cases.h"

#include "kinds.h"

static void lengths_are_checked(void) {
  uint16_t values[4];
  int count = 77;
  int lies[] = {-1, 0, 2, 1000};
  for (size_t i = 0; i < sizeof lies / sizeof *lies; i++)
    CHECK(count_up_try(&count, values, 4, lies[i]) == EPROTO && count == 77);
  CHECK(count_up(values, 4, 1) == 1);

  uint8_t bytes[200];
  CHECK(digest_try(DIGEST_SIZE - 1, bytes) == EPROTO && digest_try(DIGEST_SIZE, bytes) == 0);
  int8_t small = 0;
  CHECK(fill_try(bytes, 128, &small, 0) == EPROTO && small == 0);
  CHECK(fill_try(bytes, 127, &small, 0) == 0 && small == 127);
  size_t written = 0;
  CHECK(repeat_try("a", (char *)bytes, 8, &written) == EPROTO && written == 0);
}

static void bools_are_0_or_1(void) {
  union {
    record whole;
    bool flag;
    unsigned char byte;
  } got;
  CHECK(invert_try(&got.flag, false) == 0 && got.byte == 1);
  CHECK(mirror_try(&got.whole, (record){0}) == 0 && got.byte == 1);
}

__attribute__((noinline)) static void soil_stack(void) {
  volatile char used[4096];
  for (size_t i = 0; i < sizeof used; i++)
    used[i] = 0x55;
}

static void nothing_leaks_to_the_shield(void) {
  record given;
  struct pair pairs[2];
  memset(&given, 1, sizeof given);
  memset(pairs, 1, sizeof pairs);
  nothing();
  soil_stack();
  mirror(given);
  soil_stack();
  total(pairs, 2);
  CHECK(((char *)pairs)[1] == 1);
  soil_stack();
  negate(pairs, 2);
}

RUN_ONE_OF(CASE(lengths_are_checked), CASE(bools_are_0_or_1), CASE(nothing_leaks_to_the_shield))
