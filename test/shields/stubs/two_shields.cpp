// A C++ caller of two shields, and of plugin.c.
#include "check.h"

#include "kinds.h"
#include "tally.h"

extern "C" uint64_t plugin_connection();
extern "C" void plugin_crash();

struct Failure {
  const char *shield, *function;
  int error;
};

void shield_on_error(const char *shield, const char *function, int error) { throw Failure{shield, function, error}; }

int main() {
  tally *words = tally_new();
  size_t count = 0;
  CHECK(tally_add(words, "one") == 1 && tally_add_try(&count, words, "two") == 0 && count == 2);
  CHECK(plugin_connection() == who_calls().connection);
  try {
    plugin_crash();
    CHECK(!"the call returned");
  } catch (const Failure &failure) {
    CHECK(!strcmp(failure.shield, "kinds") && !strcmp(failure.function, "crash") && failure.error == EOWNERDEAD);
  }
  CHECK(IN_CHILD(CHECK(tally_add(words, "three") == 3 && tally_add(words, "four") == 4)) == 0);
  CHECK(tally_add(words, "five") == 3);
}
