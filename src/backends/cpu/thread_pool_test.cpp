#include "backends/cpu/thread_pool.h"

#include <gtest/gtest.h>

#include <chrono>
#include <stdexcept>

namespace snug::cpu {
namespace {

TEST(ThreadPool, RunsEachItemOnce) {
  for (const int threads : {1, 2, 7}) {
    ThreadPool pool(threads);
    for (int count = 0; count < 400; ++count) {
      std::vector<int> runs(count);
      pool.for_each(count, count % 5, [&](int item) { ++runs[item]; });
      ASSERT_EQ(runs, std::vector<int>(count, 1));
    }
  }
}

// The items wait for each other, so this ends only if all threads take part.
TEST(ThreadPool, WakesThreadsThatHaveGoneToSleep) {
  ThreadPool pool(4);
  for (int round = 0; round < 3; ++round) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    std::atomic<int> arrived = 0;
    pool.for_each(4, 1, [&](int /*item*/) {
      for (++arrived; arrived < 4;) std::this_thread::yield();
    });
    EXPECT_EQ(arrived, 4);
  }
}

TEST(ThreadPool, PassesOnAnExceptionAndStaysUsable) {
  ThreadPool pool(3);
  const auto fail_once = [](int item) {
    if (item == 70) throw std::runtime_error("read error");
  };
  EXPECT_THROW(pool.for_each(100, 1, fail_once), std::runtime_error);
  std::atomic<int> runs = 0;
  pool.for_each(100, 1, [&](int /*item*/) { ++runs; });
  EXPECT_EQ(runs, 100);
}

}  // namespace
}  // namespace snug::cpu
