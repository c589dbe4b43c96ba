// Shares out a pass's time among the graph's nodes and what goes on around them.
#pragma once

#include <chrono>
#include <span>
#include <vector>

namespace snug::engine {

// Indices into a pass's seconds. Those of the graph's nodes follow in order.
struct Lap {
  enum : std::size_t { drafting, cards, disk, sampling, first_node };
};

// While it is not running, it reads no clock and holds no memory.
class Stopwatch {
 public:
  using Clock = std::chrono::steady_clock;

  void start(std::size_t nodes) {
    seconds_.assign(Lap::first_node + nodes, 0);
    last_ = Clock::now();
  }
  void stop() { seconds_.clear(); }

  // Books the time since the last call, and of that `waited` for the disk.
  void lap(std::size_t index, Clock::duration waited = {}) {
    if (seconds_.empty()) return;
    const Clock::time_point now = Clock::now();
    seconds_[index] += std::chrono::duration<float>(now - last_ - waited).count();
    seconds_[Lap::disk] += std::chrono::duration<float>(waited).count();
    last_ = now;
  }

  std::span<const float> seconds() const { return seconds_; }

 private:
  std::vector<float> seconds_;
  Clock::time_point last_;
};

}  // namespace snug::engine
