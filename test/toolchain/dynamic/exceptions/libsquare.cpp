// cflags: -lshape
#include "shape.h"

#include <stdexcept>

namespace {

struct Square : Shape {
  int corners() const override { return 4; }
};

struct Farewell {
  ~Farewell() { shared_counter() += 100; }
};
thread_local Farewell farewell;

} // namespace

extern "C" int fail(int how) {
  (void)&farewell;
  ++shared_counter();
  if (how == 0)
    throw Square();
  if (how == 1)
    throw Complaint{7};
  throw std::out_of_range("range");
}
