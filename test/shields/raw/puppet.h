// `puppet` is a shield that uses the gate directly, and does whatever its caller says, however wrong.
#pragma once

#include "harness.h"

#include <occlum/shield_gate.h>

#define INBOX_SIZE (4u << 20)

enum function {
  SUM,         // of the three words, and of the block's
  CONNECTION,  // these three give what the LibOS says of the caller
  PROCESS,     //
  USER,        //
  COUNT_UP,    // adds its word to a counter, and gives that
  CLOSED,      // how many connections have closed, or with a word the last of them
  SEATS,       // how many threads serve
  MEET,        // waits until so many calls have come here
  NAP,         // sleeps so many milliseconds, and then counts up by one
  SPIN,        // the same without a system call
  FILL_FILE,   // writes so many MiB to /data/filled at one go, and then counts up by the bytes written
  BUSY,        // how many calls have begun a NAP, a SPIN or a FILL_FILE
  CRASH,       //
  EXIT_THREAD, //
  SIGNAL_SELF, // has a timer's handler cut a long sleep short
  INVERT,      // each buffer's bytes, up to its room, and reports its word as the length written of each
  REFUSE,      // with its word as the error
  NEXT_INBOX,  // serves next with these as its block, inbox and size
  SYSTEM_CALL, // the block's first word, with the next six. The last says, in a byte for each, which is a buffer
  HOLDS,       // whether its inbox or block has the word
  LOAD,        // from all 64 bits of an address
  STORE,       //
  TREASURE,    // fills it with SECRET, and gives its address in the enclave
  INHERITANCE, // how many variables, arguments, descriptors and blocked signals it started with
  GO_WILD,     // from now on it answers at random, from this seed
  FUNCTIONS
};

static inline uint64_t in_enclave(const volatile void *own) {
#ifdef MPX_GUARDS
  return (uint64_t)own;
#else
  return alias_of(own);
#endif
}

static inline int connect_to(const char *name) {
  char path[64];
  snprintf(path, sizeof path, "/dev/shields/%s", name);
  int connection = open(path, O_RDWR);
  CHECK_CASE(connection >= 0, "%s", name);
  return connection;
}

// Gives the status.
static inline long try(int connection, enum function function, uint64_t word) {
  return shield_gate_call(connection, function, word, 0, 0, NULL, &word);
}

// Gives the answer.
static inline uint64_t ask(int connection, enum function function, uint64_t word) {
  long status = shield_gate_call(connection, function, word, 0, 0, NULL, &word);
  CHECK_CASE(status == 0, "function %d gave %ld", function, status);
  return word;
}

#define WAIT_UNTIL(condition)                                                                                          \
  for (long deadline_ = milliseconds_on(CLOCK_MONOTONIC) + 30000; !(condition); usleep(500))                           \
  CHECK(milliseconds_on(CLOCK_MONOTONIC) < deadline_)

// An argument of a system call that the shield makes: a number, or else the address of a copy of some bytes.
struct argument {
  uint64_t value, length, room;
};

#define N(number) {(uint64_t)(number), 0, 0}
#define TEXT(text) {(uint64_t)(text), strlen(text) + 1, 0}
#define BYTES(variable) {(uint64_t)&(variable), sizeof(variable), sizeof(variable)}
// Gives the result, or the negated error.
#define INSIDE(connection, number, ...) inside(connection, number, (struct argument[6]){__VA_ARGS__})

static inline long inside(int connection, long number, const struct argument arguments[6]) {
  struct shield_block block = {.words = {number}};
  for (uint64_t i = 0, used = 0; i < 6; i++) {
    block.words[1 + i] = arguments[i].value;
    if (arguments[i].length) {
      block.buffers[used++] = (struct shield_buffer){arguments[i].value, arguments[i].length, arguments[i].room};
      block.words[7] |= used << 8 * i;
    }
  }
  uint64_t result;
  long status = shield_gate_call(connection, SYSTEM_CALL, 0, 0, 0, &block, &result);
  CHECK_CASE(status == 0, "system call %ld gave %ld", number, status);
  return result;
}

// A program runs the case that its argument names.
struct test_case {
  const char *name;
  void (*run)(void);
};

#define CASE(name) {#name, name}
#define RUN_CASES(...)                                                                                                 \
  int main(int count, char **arguments) {                                                                              \
    const struct test_case cases[] = {__VA_ARGS__};                                                                    \
    for (size_t i = 0; i < COUNT(cases); i++)                                                                          \
      if (count == 2 && strcmp(arguments[1], cases[i].name) == 0)                                                      \
        return cases[i].run(), 0;                                                                                      \
    return 2;                                                                                                          \
  }

// splitmix64
static inline uint64_t next_random(uint64_t *state) {
  uint64_t value = *state += 0x9E3779B97F4A7C15;
  value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9;
  value = (value ^ value >> 27) * 0x94D049BB133111EB;
  return value ^ value >> 31;
}

// A number that is likely to matter as an address, a length or a descriptor. `memory` has `size` bytes.
static inline uint64_t wild_value(uint64_t *state, void *memory, size_t size) {
  uint64_t any = next_random(state), start = (uint64_t)memory;
  const uint64_t values[] = {0,          any % 8,          any % 200,          any % size,         start + any % size,
                             start,      start + size - 8, start + any % size, DOMAIN_END - PAGE,  -(any % 100),
                             FIXED_PAGE, 1ul << any % 64,  SHIELD_MAX_BYTES,   in_enclave(memory), any};
  return values[next_random(state) % COUNT(values)];
}
