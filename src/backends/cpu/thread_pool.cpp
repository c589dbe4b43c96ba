#include "backends/cpu/thread_pool.h"

#include <algorithm>
#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace snug::cpu {
namespace {

// Long enough to last from one token's pass to the next, since waking a thread can cost a small model's whole layer.
constexpr std::chrono::milliseconds spin_time{2};

void pause() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Waits for some microseconds, and then lets another thread have the core.
template <class Condition>
bool spin_until(const Condition& condition) {
  for (int spin = 0; spin < 256; ++spin) {
    if (condition()) return true;
    pause();
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int threads) : size_(threads) {
  threads_.reserve(static_cast<std::size_t>(threads));
  try {
    for (int thread = 1; thread < threads; ++thread) threads_.emplace_back([this] { serve(); });
  } catch (const std::system_error& error) {
    stop();
    fail("cannot start {} threads ({}): ask for fewer with --threads", threads, error.what());
  }
}

ThreadPool::~ThreadPool() { stop(); }

void ThreadPool::stop() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& thread : threads_) thread.join();
}

void ThreadPool::run(int count, int grain, const void* body, RunItems run_items) {
  if (count <= grain || size_ == 1) {
    run_items(body, 0, count);
    return;
  }
  body_ = body;
  run_items_ = run_items;
  count_ = count;
  grain_.store(std::max(grain, 1), std::memory_order_relaxed);
  unfinished_.store(count, std::memory_order_relaxed);
  unclaimed_ = count;
  if (sleepers_ > 0) {
    const std::scoped_lock lock(mutex_);
    wake_.notify_all();
  }
  while (work_on_loop()) {
  }
  while (!spin_until([this] { return unfinished_.load(std::memory_order_acquire) == 0; })) {
  }
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

// Shares start large, so that each thread reads long runs of memory, and shrink, so that all finish together.
bool ThreadPool::work_on_loop() {
  int unclaimed = unclaimed_.load(std::memory_order_relaxed);
  int share = 0;
  do {
    if (unclaimed == 0) return false;
    share = std::clamp(std::max(unclaimed / (4 * size_), grain_.load(std::memory_order_relaxed)), 1, unclaimed);
  } while (!unclaimed_.compare_exchange_weak(unclaimed, unclaimed - share));
  const int first = count_ - unclaimed;
  try {
    run_items_(body_, first, first + share);
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::current_exception();
  }
  unfinished_.fetch_sub(share, std::memory_order_release);
  return true;
}

void ThreadPool::serve() {
  const auto called = [this] { return unclaimed_ > 0 || stopping_; };
  while (!stopping_) {
    while (work_on_loop()) {
    }
    const auto bedtime = std::chrono::steady_clock::now() + spin_time;
    while (!spin_until(called)) {
      if (std::chrono::steady_clock::now() < bedtime) continue;
      std::unique_lock lock(mutex_);
      ++sleepers_;
      if (!called()) wake_.wait(lock);
      --sleepers_;
      break;
    }
  }
}

}  // namespace snug::cpu
