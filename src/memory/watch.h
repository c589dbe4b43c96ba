// Keeps some of the machine's memory free while other programs take and return it.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "memory/ledger.h"

namespace snug::memory {

// The policy. The cushion is what a neighbour can take between two readings without anyone being killed.
struct Cushion {
  Bytes bytes = 0;

  // A neighbour that grows is likely to go on, so this gives up more than the cushion lacks.
  Bytes to_give_up(Bytes room) const { return room < bytes / 4 * 3 ? 2 * bytes - room : 0; }
  Bytes to_take(Bytes room) const { return left_of(room, bytes); }

  // For a run that has only this share left of the memory it was planned for.
  Cushion scaled(double share) const;

  // Shorter than a neighbour needs to reach the cushion, if it fills memory as fast as one thread can.
  std::chrono::milliseconds pause(Bytes room) const;
};

class Watch {
 public:
  // Memory is taken back only when nobody has pressed for this long.
  static constexpr std::chrono::seconds calm_time{2};

  // Reads the ledger's room on a thread of its own, and calls `give_up` there. Without a cushion it does nothing.
  Watch(const Ledger& ledger, Cushion cushion, std::function<void(Bytes)> give_up);
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch();

  bool calm() const { return Clock::now() >= calm_from_.load(); }

  // As of the latest reading.
  Cushion cushion() const { return {cushion_now_}; }
  Bytes spare() const { return spare_; }

 private:
  using Clock = std::chrono::steady_clock;

  std::chrono::milliseconds look();
  void serve();

  const Ledger* ledger_;
  Cushion cushion_;
  std::function<void(Bytes)> give_up_;
  Bytes most_reach_ = 1;  // the most that the room and the ledger have added up to
  std::atomic<Bytes> cushion_now_;
  std::atomic<Bytes> spare_ = ~Bytes{0};
  std::atomic<Clock::time_point> calm_from_{Clock::time_point::min()};
  bool stopping_ = false;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::thread thread_;
};

}  // namespace snug::memory
