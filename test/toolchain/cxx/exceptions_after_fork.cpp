// A child unwinds frames that its parent made, and goes on with an exception that its parent threw.
#include "../../support/check.h"

#include <stdexcept>

static pid_t child;

[[gnu::noinline]] static void fork_and_throw(int depth) {
  if (depth == 0) {
    child = fork();
    throw std::runtime_error(child ? "parent" : "child");
  }
  fork_and_throw(depth - 1);
  CHECK(false);
}

struct ForksWhenDestroyed {
  ~ForksWhenDestroyed() { child = fork(); }
};

static void meet(int status) {
  if (child == 0)
    _exit(status);
  CHECK(child > 0 && end_of(child) == status);
}

int main() {
  int caught = 0;
  try {
    fork_and_throw(10);
  } catch (const std::exception &error) {
    CHECK(strcmp(error.what(), child ? "parent" : "child") == 0);
    caught = 7;
  }
  meet(caught);

  try {
    ForksWhenDestroyed forker;
    throw 9;
  } catch (int value) {
    caught = value;
  }
  meet(caught);
  CHECK(caught == 9);

  close(STDERR_FILENO);
  CHECK(IN_CHILD([]() noexcept { throw 1; }()) == -SIGABRT);
}
