// cflags: -fvisibility=hidden
#include "types.h"

extern "C" [[gnu::visibility("default")]] void fail(bool privately) {
  if (privately)
    throw Private();
  throw Derived();
}
