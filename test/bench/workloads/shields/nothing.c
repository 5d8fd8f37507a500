/* With SIZE, the shield has that many bytes more to load, which are shared out as those of sized.c are. */
#include "nothing.h"

#ifdef SIZE
#define main touch_each_part
#include "../sized.c"

__attribute__((constructor)) static void start(void) {
  if (touch_each_part())
    __builtin_trap();
}
#endif

long echo(long word) { return word; }
