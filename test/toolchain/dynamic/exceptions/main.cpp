// cflags: -lshape -lmiddle -rdynamic
// A plugin throws through a C library into the program, which shares types and variables with the C++ library.
#include "../../../support/check.h"
#include "shape.h"

#include <dlfcn.h>
#include <iostream>
#include <sstream>
#include <stdexcept>
#include <thread>

static int (*fail)(int);
static int allocations;

void *operator new(size_t size) { return ++allocations, malloc(size); }
void operator delete(void *block) noexcept { free(block); }

static int caught(int how) {
  int cleanups = 0;
  try {
    return through_c(fail, how, &cleanups);
  } catch (const Shape &shape) {
    return cleanups * shape.corners();
  } catch (const Complaint &complaint) {
    return cleanups * complaint.code;
  } catch (const std::logic_error &error) {
    return cleanups * strlen(error.what());
  }
}

static void catch_each() { CHECK(caught(0) == 4 && caught(1) == 7 && caught(2) == 5); }

int main() {
  void *plugin = dlopen("libsquare.so", RTLD_NOW);
  CHECK(plugin && (fail = reinterpret_cast<int (*)(int)>(dlsym(plugin, "fail"))));
  int before = allocations;
  catch_each();
  CHECK(shared_counter() == 3 && allocations > before);
  std::thread(catch_each).join();
  CHECK(shared_counter() == 106 && IN_CHILD(catch_each()) == 0);

  std::ostringstream text;
  std::streambuf *original = std::cout.rdbuf(text.rdbuf());
  std::cout << 1.5 << std::endl;
  std::cout.rdbuf(original);
  CHECK(text.str() == "1.5\n");
}
