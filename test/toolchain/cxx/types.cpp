// Virtual calls, pointers to members, run-time types and coroutines: what C++ adds to indirect control flow.
#include "../../support/check.h"

#include <any>
#include <coroutine>
#include <cxxabi.h>
#include <memory>
#include <string>
#include <typeinfo>

struct Root {
  virtual ~Root() = default;
  virtual int number() { return 1; }
};
struct Left : virtual Root {
  int left = 10;
};
struct Right : virtual Root {
  virtual int twice() { return 0; }
  int plain() { return 5; }
};
struct Both : Left, Right {
  int number() override { return left + 2; }
  int twice() override { return 2 * left; }
};

struct Counter {
  struct promise_type {
    int value;
    Counter get_return_object() { return {std::coroutine_handle<promise_type>::from_promise(*this)}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(int next) { return value = next, std::suspend_always(); }
    void return_void() {}
    void unhandled_exception() { value = -1; }
  };
  std::coroutine_handle<promise_type> handle;
  int next() { return handle.resume(), handle.promise().value; }
};

static Counter squares() {
  for (int n = 2; n < 4; n++)
    co_yield n *n;
  throw 0;
}

static const std::string made_before_main(40, 'x');

int main() {
  Root *volatile root = new Both;
  Right *right = dynamic_cast<Right *>(root);
  CHECK(root->number() == 12 && right && right->twice() == 20);
  int (Right::*volatile member)() = &Right::twice;
  CHECK((right->*member)() == 20);
  member = &Right::plain;
  CHECK((right->*member)() == 5);

  CHECK(typeid(*right) == typeid(Both) && !dynamic_cast<Both *>(std::make_unique<Left>().get()));
  CHECK(strcmp(abi::__cxa_demangle(typeid(Both **).name(), nullptr, nullptr, nullptr), "Both**") == 0);
  std::any boxed = made_before_main;
  CHECK(std::any_cast<std::string>(boxed).size() == 40 && !std::any_cast<int>(&boxed));
  delete root;

  Counter counter = squares();
  CHECK(counter.next() == 4 && counter.next() == 9 && counter.next() == -1);
  counter.handle.destroy();
}
