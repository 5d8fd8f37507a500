// How values travel in a call. The stubs of both sides use this, and a program has no need to.
#ifndef OCCLUM_SHIELD_WIRE_H
#define OCCLUM_SHIELD_WIRE_H

#include <occlum/shield.h>
#include <occlum/shield_gate.h>

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// Takes nothing, and returns the hash of the shield's header.
#define SHIELD_HASH_FUNCTION 0

// The bytes of `count` elements, or more than any buffer can have. A negative count arrives here as a huge one.
static inline uint64_t shield_size(uint64_t count, uint64_t element) {
  return count <= SHIELD_MAX_BYTES / element ? count * element : SHIELD_MAX_BYTES + 1;
}

// Bytes of an element that have bits which are no part of its value: padding, or bools.
struct shield_gap {
  uint32_t offset, length;
  unsigned char kept_bits;
};

struct shield_layout {
  uint64_t size, gap_count;
  const struct shield_gap *gaps;
};

// Clears those bits, so that nothing leaks in padding, and no bool has a value that its reader cannot expect. A buffer
// that the gate is going to refuse is left alone.
static inline void shield_scrub(void *elements, uint64_t size, const struct shield_layout *layout) {
  unsigned char *bytes = (unsigned char *)elements;
  if (!bytes || size > SHIELD_MAX_BYTES)
    return;
  for (uint64_t start = 0; start + layout->size <= size; start += layout->size)
    for (const struct shield_gap *gap = layout->gaps; gap < layout->gaps + layout->gap_count; gap++)
      for (uint32_t i = 0; i < gap->length; i++)
        bytes[start + gap->offset + i] &= gap->kept_bits;
}

#define SHIELD_DEFINE_CONVERSIONS(type)                                                                                \
  static inline uint64_t shield_from_##type(type value) {                                                              \
    uint64_t word = 0;                                                                                                 \
    memcpy(&word, &value, sizeof value);                                                                               \
    return word;                                                                                                       \
  }                                                                                                                    \
  static inline type shield_to_##type(uint64_t word) {                                                                 \
    type value;                                                                                                        \
    memcpy(&value, &word, sizeof value);                                                                               \
    return value;                                                                                                      \
  }

SHIELD_DEFINE_CONVERSIONS(float)
SHIELD_DEFINE_CONVERSIONS(double)

#endif
