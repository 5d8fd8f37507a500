// Threads, their own variables, and exceptions that cross from one to another.
#include "../../support/check.h"

#include <atomic>
#include <future>
#include <latch>
#include <mutex>
#include <thread>
#include <vector>

enum { THREADS = 4, ROUNDS = 300 };

static std::atomic<int> destroyed, initialised;

struct Tally {
  int count = 0;
  ~Tally() { destroyed += count; }
};
static thread_local Tally tally;

static int once() {
  static int value = ++initialised;
  return value;
}

int main() {
  std::latch start(THREADS);
  std::mutex lock;
  int total = 0;
  std::vector<std::thread> threads;
  for (int number = 0; number < THREADS; number++)
    threads.emplace_back([&, number] {
      start.arrive_and_wait();
      for (int round = 0; round < ROUNDS; round++)
        try {
          throw number;
        } catch (int thrown) {
          std::lock_guard held(lock);
          total += thrown;
          tally.count += once();
        }
    });
  for (std::thread &thread : threads)
    thread.join();
  CHECK(total == ROUNDS * (0 + 1 + 2 + 3) && destroyed == THREADS * ROUNDS && tally.count == 0);

  std::future<int> result = std::async(std::launch::async, []() -> int { throw 42L; });
  CHECK(result.wait_for(std::chrono::minutes(1)) == std::future_status::ready);
  try {
    result.get();
  } catch (long value) {
    return value == 42 ? 0 : 1;
  }
  return 1;
}
