// Calls a function of plugin.so, with a null pointer if there is an argument.
#include <dlfcn.h>

static int use_plugin(int *place) {
  int (*function)(int *, int) = dlsym(dlopen("plugin.so", RTLD_NOW), "in_plugin");
  return function(place, 20);
}

int main(int count, char **arguments) {
  int place;
  return use_plugin(count > 1 ? 0 : &place);
}
