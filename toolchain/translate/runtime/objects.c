// The translated objects that the process has loaded. None is ever unloaded, so the caches never go stale.

#include "runtime.h"

bool has_executable_stacks;

static const uint32_t *const directory = (uint32_t *)DIRECTORY;

const struct descriptor *add_object(uintptr_t own_headers) {
  const struct descriptor *object = (const struct descriptor *)own_headers - 1;
  for (uintptr_t granule = (bias_of(object) + object->start) >> GRANULE_BITS;
       granule <= (uintptr_t)object >> GRANULE_BITS; granule++)
    ((volatile uint32_t *)directory)[granule] = (uintptr_t)object;
  if (object->flags & WANTS_EXECUTABLE_STACK)
    has_executable_stacks = true;
  return object;
}

// The object that has `address` in its segments or its translated code.
const struct descriptor *object_at(uintptr_t address) {
  if (address >> GRANULE_BITS >= GRANULES)
    return nullptr;
  const struct descriptor *object = (const struct descriptor *)(uintptr_t)directory[address >> GRANULE_BITS];
  return object && address >= bias_of(object) + (object->start & -PAGE) && address < (uintptr_t)object ? object
                                                                                                       : nullptr;
}

struct place find_place(uintptr_t translated) {
  const struct descriptor *object = object_at(translated);
  if (!object || !object->row_count)
    return (struct place){};
  uintptr_t bias = bias_of(object);
  const struct row *row = (const struct row *)(bias + object->rows);
  translated -= bias;
  if (translated < row->translated || translated >= object->places_end)
    return (struct place){};
  for (uint32_t count = object->row_count; count > 1; count -= count / 2)
    if (row[count / 2].translated <= translated)
      row += count / 2;

  struct place place = {bias + row->guest, 0};
  uintptr_t at = row->translated;
  for (size_t index = 0; index < sizeof row->steps / sizeof *row->steps; index++) {
    uint8_t step = row->steps[index].guest;
    at += row->steps[index].translated;
    if (step == NO_STEP || at > translated)
      break;
    place = (struct place){place.guest + (step & GUEST_STEP), step & (DIRTY_R10 | DIRTY_R11)};
  }
  return place;
}
