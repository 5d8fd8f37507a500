/* Comes before the C library, and finds that one's function by its own return address. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>

long labs(long value) {
  long (*next)(long) = dlsym(RTLD_NEXT, "labs");
  return next && next != labs ? next(value) + 1000 : -1;
}
