#include "memory/watch.h"

#include <algorithm>
#include <system_error>

#include "base/error.h"

namespace snug::memory {

using std::chrono::milliseconds;

milliseconds Cushion::pause(Bytes room) const {
  constexpr Bytes filled_in_a_millisecond = 4 * MiB;
  return milliseconds(std::clamp<Bytes>(to_take(room) / filled_in_a_millisecond, 10, 250));
}

Watch::Watch(const Ledger& ledger, Cushion cushion, std::function<void(Bytes)> give_up)
    : ledger_(&ledger), cushion_(cushion), give_up_(std::move(give_up)) {
  try {
    if (cushion.bytes > 0) thread_ = std::thread([this] { serve(); });
  } catch (const std::system_error& error) {
    fail(Failure::memory, "cannot start a thread to watch the memory: {}", error.what());
  }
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
    if (const Bytes owed = cushion_.to_give_up(room); owed > 0) {
      calm_from_ = Clock::now() + calm_time;
      give_up_(owed);
    }
    return cushion_.pause(room);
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
