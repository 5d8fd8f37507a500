// A program of cases, of which its argument names one.
#pragma once
#include "check.h"

struct named_case {
  const char *name;
  void (*run)(void);
};

#define CASE(function) {#function, function}

#define RUN_ONE_OF(...)                                                                                                \
  int main(int argc, char **argv) {                                                                                    \
    static const struct named_case cases[] = {__VA_ARGS__};                                                            \
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++)                                                          \
      if (argc == 2 && strcmp(argv[1], cases[i].name) == 0)                                                            \
        return cases[i].run(), 0;                                                                                      \
    CHECK(!"there is such a case");                                                                                    \
  }

// The numbers of the first functions in kinds.h.
enum { NOTHING = 1, SUM, REPEAT, COUNT_UP, DIGEST, MIRROR, TOTAL, NEGATE, INVERT, FILL, MIX };

// The bytes of `record` that are padding.
static const int record_padding[] = {1, 2, 3, 5, 6, 7, 13, 14, 15, 20, 21, 22, 23, 39};
