// Exceptions unwind through every kind of frame, and keep the registers and objects that they should.
#include "../../support/check.h"

#include <alloca.h>
#include <exception>
#include <functional>
#include <memory>
#include <stdexcept>
#include <string>
#include <unwind.h>
#include <vector>

static std::string trail;

struct Mark {
  char name;
  ~Mark() { trail += name; }
};

[[gnu::noinline]] static void descend(int depth) {
  Mark mark{static_cast<char>('0' + depth)};
  if (depth == 0)
    throw std::out_of_range("the bottom");
  descend(depth - 1);
}

static void runs_destructors_in_order() {
  try {
    descend(5);
  } catch (const std::runtime_error &) {
    trail += "wrong";
  } catch (const std::logic_error &error) {
    trail += error.what();
  }
  CHECK(trail == "012345the bottom");
}

[[gnu::noinline]] static void throw_from_odd_frame(size_t size) {
  alignas(128) volatile char aligned[100'000];
  auto *dynamic = static_cast<volatile char *>(alloca(size));
  aligned[size] = dynamic[0] = 7;
  throw aligned[size] + dynamic[0];
}

static void keeps_the_callers_values() {
  static volatile long seed = 3;
  long a = seed, b = seed * 5, c = seed * 7, d = seed * 11, e = seed * 13, caught = 0;
  for (size_t size = 1; size < 100'000; size *= 10) {
    try {
      throw_from_odd_frame(size);
    } catch (int value) {
      caught += value;
    }
    a += b, b += c, c += d, d += e, e++;
  }
  CHECK(caught == 70 && a == 814 && b == 845 && c == 586 && d == 238 && e == 44);
}

static void rethrows_and_nests() {
  std::exception_ptr saved;
  try {
    try {
      std::function<void()>([] { (void)std::vector<int>().at(1); })();
    } catch (...) {
      std::throw_with_nested(std::runtime_error("outer"));
    }
  } catch (...) {
    saved = std::current_exception();
  }
  int seen = 0;
  try {
    std::rethrow_exception(saved);
  } catch (const std::runtime_error &outer) {
    try {
      std::rethrow_if_nested(outer);
    } catch (const std::out_of_range &) {
      seen = 2;
    }
  }
  CHECK(seen == 2 && std::uncaught_exceptions() == 0);
}

static void reports_a_failed_allocation() {
  static volatile size_t too_much = 1ul << 60;
  bool refused = false;
  try {
    void *volatile memory = operator new(too_much);
    operator delete(memory);
  } catch (const std::bad_alloc &) {
    refused = true;
  }
  CHECK(refused);
}

static _Unwind_Reason_Code note_frame(_Unwind_Context *context, void *addresses) {
  static_cast<std::vector<uintptr_t> *>(addresses)->push_back(_Unwind_GetIP(context));
  return _URC_NO_REASON;
}

[[gnu::noinline]] static void backtraces_hold_pointers() {
  std::vector<uintptr_t> addresses;
  _Unwind_Backtrace(note_frame, &addresses);
  CHECK(addresses.size() >= 2 && addresses[1] == reinterpret_cast<uintptr_t>(__builtin_return_address(0)));
}

int main() {
  runs_destructors_in_order();
  keeps_the_callers_values();
  rethrows_and_nests();
  reports_a_failed_allocation();
  backtraces_hold_pointers();
  std::set_terminate([] { _exit(std::current_exception() ? 0 : 1); });
  []() noexcept { descend(1); }();
  return 1;
}
