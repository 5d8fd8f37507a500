// A caller without stubs, which sends the shield's stubs what no header allows.
#include "cases.h"

#include <fcntl.h>
#include <occlum/shield_gate.h>

static int connection;
static uint64_t result;
static _Alignas(8) unsigned char bytes[4][64];

__attribute__((constructor)) static void connect_to_kinds(void) {
  CHECK((connection = open("/dev/shields/kinds", O_RDWR)) >= 0);
}

#define BUFFER(index, length, room) {(uint64_t)bytes[index], length, room, 0}
#define BLOCK(...) (&(struct shield_block){.buffers = {__VA_ARGS__}})

static long call(uint32_t function, uint64_t first, uint64_t second, struct shield_block *block) {
  return -shield_gate_call(connection, function, first, second, 0, block, &result);
}

static void counts_must_match_buffers(void) {
  CHECK(call(SUM, 2, 0, BLOCK(BUFFER(0, 8, 0))) == 0);
  uint64_t wrong[] = {0, 1, 3, -1, INT32_MIN + 2, (1 << 30) + 2};
  for (size_t i = 0; i < sizeof wrong / sizeof *wrong; i++)
    CHECK(call(SUM, wrong[i], 0, BLOCK(BUFFER(0, 8, 0))) == EINVAL);
  CHECK(call(SUM, 2, 0, BLOCK(BUFFER(0, 7, 0))) == EINVAL);
  CHECK(call(SUM, 2, 0, BLOCK(BUFFER(0, 8, 8))) == EINVAL);
  CHECK(call(SUM, 2, 0, BLOCK({0})) == EINVAL);
  CHECK(call(TOTAL, (1ul << 61) + 1, 0, BLOCK(BUFFER(0, 8, 0))) == EINVAL);

  CHECK(call(DIGEST, 0, 0, BLOCK(BUFFER(0, 0, 16))) == 0);
  CHECK(call(DIGEST, 0, 0, BLOCK(BUFFER(0, 0, 15))) == EINVAL);
  CHECK(call(DIGEST, 0, 0, BLOCK(BUFFER(0, 16, 16))) == EINVAL);
  CHECK(call(NEGATE, 2, 0, BLOCK(BUFFER(0, 16, 16))) == 0);
  CHECK(call(NEGATE, 2, 0, BLOCK(BUFFER(0, 16, 8))) == EINVAL && call(NEGATE, 2, 0, BLOCK(BUFFER(0, 8, 16))) == EINVAL);
  CHECK(call(MIRROR, 0, 0, BLOCK(BUFFER(0, 39, 0), BUFFER(1, 0, 40))) == EINVAL);
  CHECK(call(MIRROR, 0, 0, BLOCK(BUFFER(0, 40, 0), BUFFER(1, 0, 39))) == EINVAL);
}

static void strings_must_end(void) {
  strcpy((char *)bytes[0], "abc");
  CHECK(call(REPEAT, 8, 0, BLOCK(BUFFER(0, 4, 0), BUFFER(1, 0, 8))) == 0);
  CHECK(call(REPEAT, 8, 0, BLOCK(BUFFER(0, 3, 0), BUFFER(1, 0, 8))) == EINVAL);
  CHECK(call(REPEAT, 8, 0, BLOCK(BUFFER(0, 0, 0), BUFFER(1, 0, 8))) == EINVAL);
  CHECK(call(REPEAT, 8, 0, BLOCK({0}, BUFFER(1, 0, 8))) == EINVAL);
}

static void an_earlier_block_is_not_used(void) {
  CHECK(call(SUM, 2, 0, BLOCK(BUFFER(0, 8, 0))) == 0 && call(SUM, 2, 0, NULL) == EINVAL);
  CHECK(call(MIX, 0, 0, BLOCK()) == 0 && call(MIX, 0, 0, NULL) == EINVAL);
}

static void words_are_cut_to_their_types(void) {
  CHECK(call(INVERT, 2, 0, NULL) == 0 && result == 0);
  memcpy(bytes[0], (uint32_t[]){3, 4}, 8);
  CHECK(call(SUM, (1ul << 32) + 2, 0, BLOCK(BUFFER(0, 8, 0))) == 0 && result == 7);
  CHECK(call(NOTHING, 0, 0, NULL) == 0 && result == 0);
  CHECK(call(1000, 0, 0, NULL) == ENOSYS);
}

// The library fills its padding with 0x55.
static void no_padding_comes_back(void) {
  memset(bytes, 0xFE, sizeof bytes);
  CHECK(call(MIRROR, 0, 0, BLOCK(BUFFER(0, 40, 0), BUFFER(1, 0, 40))) == 0);
  CHECK(bytes[1][0] == 1 && bytes[1][4] == 0xFE);
  for (size_t i = 0; i < sizeof record_padding / sizeof *record_padding; i++)
    CHECK(bytes[1][record_padding[i]] == 0);
  CHECK(call(NEGATE, 2, 0, BLOCK(BUFFER(2, 16, 16))) == 0);
  CHECK(memcmp(bytes[2], "\xFE\0\0\0", 4) == 0 && memcmp(bytes[2] + 8, "\xFE\0\0\0", 4) == 0);
}

static uint64_t pick(void) {
  static const uint64_t likely[] = {0, 0, 0, 1, 2, 4, 8, 8, 16, 40};
  return rand() % 8 ? likely[rand() % 10] : (uint64_t)rand() << 33 ^ rand();
}

// Handles that come back are sent again, to any function. The last four would wait, or crash on purpose.
static void random_calls_leave_the_shield_alive(void) {
  enum { FUNCTIONS = 24 };
  uint64_t seen[4] = {0};
  int accepted[FUNCTIONS + 1] = {0}, functions_reached = 0;
  srand(1);
  for (int i = 0; i < 200000; i++) {
    struct shield_block block = {0};
    for (int j = 0; j < 4; j++) {
      bytes[j][rand() % 64] = pick();
      if (rand() % 8)
        block.buffers[j] = (struct shield_buffer)BUFFER(j, pick() % 65, pick() % 65);
    }
    uint32_t function = 1 + rand() % FUNCTIONS;
    uint64_t first = rand() % 2 ? pick() : seen[rand() % 4], second = rand() % 2 ? pick() : seen[rand() % 4];
    long error = call(function, first, second, rand() % 8 ? &block : NULL);
    CHECK(error == 0 || error == EINVAL || error == ESTALE || error == EOVERFLOW);
    if (!error && result >> 32)
      seen[rand() % 4] = result;
    functions_reached += !error && accepted[function]++ == 0;
  }
  CHECK(functions_reached >= FUNCTIONS - 2);
}

RUN_ONE_OF(CASE(counts_must_match_buffers), CASE(strings_must_end), CASE(an_earlier_block_is_not_used),
           CASE(words_are_cut_to_their_types), CASE(no_padding_comes_back), CASE(random_calls_leave_the_shield_alive))
