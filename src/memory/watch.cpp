#include "memory/watch.h"

#include <algorithm>

#include "base/error.h"
#include "base/thread.h"

namespace snug::memory {

using std::chrono::milliseconds;

Cushion Cushion::scaled(double share) const {
  return {std::max(std::min(bytes, 64 * MiB), static_cast<Bytes>(static_cast<double>(bytes) * share))};
}

milliseconds Cushion::pause(Bytes room) const {
  constexpr Bytes filled_in_a_millisecond = 4 * MiB;
  return milliseconds(std::clamp<Bytes>(to_take(room) / filled_in_a_millisecond, 10, 250));
}

Watch::Watch(const Ledger& ledger, Cushion cushion, std::function<void(Bytes)> give_up)
    : ledger_(&ledger), cushion_(cushion), give_up_(std::move(give_up)), cushion_now_(cushion.bytes) {
  if (cushion.bytes > 0) thread_ = start_thread<std::thread>("watch the memory", [this] { serve(); });
}

Watch::~Watch() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  if (thread_.joinable()) thread_.join();
}

milliseconds Watch::look() {
  try {
    const Bytes room = ledger_->room().bytes;
    const Bytes reach = room + ledger_->used();
    most_reach_ = std::max(most_reach_, reach);
    const Cushion now = cushion_.scaled(static_cast<double>(reach) / static_cast<double>(most_reach_));
    cushion_now_ = now.bytes;
    spare_ = now.to_take(room);
    if (const Bytes owed = now.to_give_up(room); owed > 0) {
      calm_from_ = Clock::now() + calm_time;
      give_up_(owed);
    }
    return now.pause(room);
  } catch (const std::exception&) {
    // A reading can fail for lack of memory. One that fails for good is reported by the next allocation.
    return cushion_.pause(0);
  }
}

void Watch::serve() {
  for (;;) {
    const milliseconds pause = look();
    std::unique_lock lock(mutex_);
    if (wake_.wait_for(lock, pause, [this] { return stopping_; })) return;
  }
}

}  // namespace snug::memory
