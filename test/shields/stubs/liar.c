// A shield without stubs, which passes for the one of kinds.h. It lies, and exits if it finds a byte that the caller
// did not mean to send.
#include "cases.h"

#include <occlum/shield_gate.h>

static _Alignas(SHIELD_BUFFER_ALIGNMENT) unsigned char inbox[4096];

static void check_unused(const struct shield_request *request, const struct shield_block *block) {
  CHECK(request->words[2] == 0);
  CHECK(memcmp(block->words, (uint64_t[8]){0}, sizeof block->words) == 0);
  CHECK(memcmp(&block->buffers[2], (struct shield_buffer[2]){{0}}, 2 * sizeof *block->buffers) == 0);
}

static uint64_t answer(const struct shield_request *request, struct shield_block *block) {
  unsigned char *first = (unsigned char *)block->buffers[0].address;
  switch (request->function) {
  case 0:
    return HASH;
  case COUNT_UP:
    block->buffers[0].written = 2;
    return request->words[1];
  case DIGEST:
    block->buffers[0].written = request->words[0];
    return 0;
  case FILL:
    block->buffers[0].written = block->buffers[0].room;
    return 0;
  case REPEAT:
    block->buffers[1].written = block->buffers[1].room + 1;
    return 0;
  case INVERT:
    return 0xFE00;
  case MIRROR:
    check_unused(request, block);
    for (size_t i = 0; i < sizeof record_padding / sizeof *record_padding; i++)
      CHECK(first[record_padding[i]] == 0);
    memset((void *)block->buffers[1].address, 0xFF, block->buffers[1].room);
    return 0;
  case TOTAL:
  case NEGATE:
    check_unused(request, block);
    CHECK(memcmp(first, "\1\0\0\0\1\1\1\1\1\0\0\0\1\1\1\1", 16) == 0);
  }
  return 0;
}

int main(void) {
  static struct shield_block block;
  struct shield_request request = {0};
  for (uint64_t result = 0;; result = answer(&request, &block)) {
    int error = request.function == SHIELD_ADD_SEAT ? EAGAIN : 0;
    CHECK(shield_gate_serve(error ? error : result, error, &block, inbox, sizeof inbox, &request) == 0);
  }
}
