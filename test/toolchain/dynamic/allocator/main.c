/* A program's own malloc serves the C library too. dlsym alone makes the program dynamic. */
#include "../../../support/check.h"

#include <dlfcn.h>

static _Alignas(16) char arena[1 << 16];
static size_t used;

void *malloc(size_t size) {
  char *block = arena + used;
  used += (size + 15) & ~15;
  return used <= sizeof arena ? block : NULL;
}
void *calloc(size_t count, size_t size) { return malloc(count * size); }
void *realloc(void *old, size_t size) { abort(); }
void free(void *block) {}

int main(void) {
  char *text;
  CHECK(asprintf(&text, "%d", 42) == 2 && text >= arena && text < arena + sizeof arena);
  CHECK(dlsym(RTLD_DEFAULT, "malloc") == malloc);
  void *next = dlsym(RTLD_NEXT, "malloc");
  CHECK(next && next != malloc);
}
