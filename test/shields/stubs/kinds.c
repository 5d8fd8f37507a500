#include "kinds.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct counter {
  volatile int value;
};

struct box {
  char unused;
};

static atomic_int live, arrivals;
static struct shield_caller starter;

__attribute__((constructor)) static void start(void) { starter = shield_caller(); }

void nothing(void) {}

size_t sum(const uint32_t *values, int count) {
  size_t result = 0;
  for (int i = 0; i < count; i++)
    result += values[i];
  return result;
}

void repeat(const char *text, char *copies, size_t room, size_t *written) {
  size_t length = strlen(text);
  for (*written = 0; length && *written + length <= room; *written += length)
    memcpy(copies + *written, text, length);
}

int count_up(uint16_t *values, unsigned room, int wanted) {
  for (int i = 0; i < wanted && (unsigned)i < room; i++)
    values[i] = i + 1;
  return wanted;
}

void digest(uint8_t seed, uint8_t bytes[DIGEST_SIZE]) {
  for (int i = 0; i < DIGEST_SIZE; i++)
    bytes[i] = seed + i;
}

record mirror(record given) {
  record result;
  memset(&result, 0x55, sizeof result);
  result.flag = !given.flag;
  for (int i = 0; i < 2; i++) {
    result.pairs[i].tag = given.pairs[1 - i].tag;
    result.pairs[i].value = given.pairs[1 - i].value;
  }
  result.weight = -given.weight;
  result.colour = given.colour;
  memcpy(result.grid, given.grid, sizeof result.grid);
  return result;
}

int total(const struct pair *pairs, size_t count) {
  unsigned result = 0;
  for (size_t i = 0; i < count; i++)
    result += (unsigned)pairs[i].tag * pairs[i].value;
  return result;
}

void negate(struct pair *pairs, size_t count) {
  for (size_t i = 0; i < count; i++) {
    memset((char *)&pairs[i] + 1, 0x55, 3);
    pairs[i].value = -(unsigned)pairs[i].value;
  }
}

bool invert(bool value) { return !value; }

void fill(void *bytes, size_t room, int8_t *written, int8_t claim) {
  if (room)
    memset(bytes, 'x', room);
  *written = claim;
}

int64_t mix(int8_t a, uint16_t b, int c, uint64_t d, bool e, enum colour f, long g, char h, short i, unsigned j,
            size_t k) {
  uint64_t result = 0, all[] = {a, b, c, d, e, f, g, h, i, j, k};
  for (size_t n = 0; n < sizeof all / sizeof *all; n++)
    result = result * 31 + all[n];
  return result;
}

double scale(float factor, double value) { return factor * value; }

float halve(float value) { return value / 2; }

void reverse(void *bytes, size_t size) {
  for (size_t i = 0; i < size / 2; i++) {
    char *low = (char *)bytes + i, *high = (char *)bytes + size - 1 - i, kept = *low;
    *low = *high;
    *high = kept;
  }
}

void join(const char *first, const char *between, const char *second, char *all) {
  snprintf(all, sizeof(record), "%s%c%s", first, *between, second);
}

counter *counter_new(int start) {
  if (start < 0)
    return NULL;
  counter *self = malloc(sizeof *self);
  self->value = start;
  live++;
  return self;
}

int counter_copy(const counter *from, counter **copy) {
  *copy = counter_new(from->value);
  return from->value;
}

int counter_add(counter *to, const counter *from) { return to->value += from->value; }

int counter_step(counter *self) {
  int value = self->value;
  sched_yield();
  return self->value = value + 1;
}

int counter_finish(counter *self, const counter *other) {
  int result = self->value + other->value;
  counter_free(self);
  return result;
}

void counter_free(counter *self) {
  self->value = -1000;
  free(self);
  live--;
}

struct box *box_new(void) {
  live++;
  return malloc(sizeof(struct box));
}

int box_free(struct box *self) {
  free(self);
  return --live;
}

int live_objects(void) { return live; }

void meet(const counter *shared, int count) {
  // Far more than musl gives a thread by default.
  volatile char deep[2 << 20];
  for (size_t i = sizeof deep; i > 0; i -= 4096)
    deep[i - 1] = shared->value;
  for (arrivals++; arrivals < count;)
    sched_yield();
}

struct shield_caller who_calls(void) { return shield_caller(); }

struct shield_caller who_started(void) { return starter; }

void crash(void) { *(volatile int *)8 = 0; }
