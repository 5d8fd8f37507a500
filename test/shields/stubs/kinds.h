// A library with every kind of parameter.
#pragma once
#include <occlum/shield.h>
#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

SHIELD(kinds);
SHIELD_INBOX(4 << 20);

#define DIGEST_SIZE (2 * 8)
enum colour { RED, GREEN = -5 };

// Both have padding: between fields, and at the end.
struct pair {
  char tag;
  int32_t value;
};
typedef struct {
  bool flag;
  struct pair pairs[2];
  double weight;
  enum colour colour;
  uint8_t grid[1][3];
} record;

typedef struct counter counter;
struct box;

// raw.c and liar.c know these by their numbers, which are their places here.
void nothing(void);
size_t sum(IN(count) const uint32_t *values, int count);
void repeat(STRING const char *text, OUT(room, written) char *copies, size_t room, size_t *written);
int count_up(OUT(room, return) uint16_t *values, unsigned room, int wanted);
void digest(uint8_t seed, OUT(DIGEST_SIZE) uint8_t bytes[DIGEST_SIZE]);
record mirror(record given);
int total(IN(count) const struct pair *pairs, size_t count);
void negate(INOUT(count) struct pair *pairs, size_t count);
bool invert(bool value);
void fill(OUT(room, written) void *bytes, size_t room, int8_t *written, int8_t claim);
int64_t mix(int8_t a, uint16_t b, int c, uint64_t d, bool e, enum colour f, long g, char h, short i, unsigned j,
            size_t k);

double scale(float factor, double value);
float halve(float value);
void reverse(INOUT(size) void *bytes, size_t size);
void join(STRING const char *first, IN(1) const char *between, STRING const char *second,
          OUT(sizeof(record)) char *all);

HANDLE(counter) counter_new(int start);
int counter_copy(HANDLE(const counter) from, HANDLE(counter) * copy);
int counter_add(HANDLE(struct counter) to, HANDLE(const counter) from);
// Reads, yields and writes, so it loses steps if two calls overlap.
int counter_step(HANDLE(counter) self);
int counter_finish(FREES(counter) self, HANDLE(const counter) other);
void counter_free(FREES(counter) self);
HANDLE(struct box) box_new(void);
int box_free(FREES(struct box) self);
int live_objects(void);

// Returns once `count` calls are in it together.
void meet(HANDLE(const counter) shared, int count);
struct shield_caller who_calls(void);
struct shield_caller who_started(void);
void crash(void);

static inline int twice(int value) { return 2 * value; }

#ifdef __cplusplus
}
#endif
