// As with gcc's library, `catch` and `dynamic_cast` know a plugin's types although the program is not -rdynamic.
#include "../../../support/check.h"
#include "types.h"

#include <dlfcn.h>

static int caught(void (*fail)(bool), bool privately) {
  try {
    fail(privately);
  } catch (Base &base) {
    return dynamic_cast<Derived *>(&base) ? 1 : 2;
  } catch (Private &) {
    return 3;
  } catch (...) {
    return 4;
  }
  return 0;
}

int main() {
  void *plugin = dlopen("libplugin.so", RTLD_NOW);
  CHECK(plugin);
  auto fail = reinterpret_cast<void (*)(bool)>(dlsym(plugin, "fail"));
  CHECK(caught(fail, false) == 1 && caught(fail, true) == 4);
}
