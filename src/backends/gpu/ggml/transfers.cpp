#include "backends/gpu/ggml/transfers.h"

#include <algorithm>
#include <cstring>

namespace snug::gpu {
namespace {

// Less than this is not worth a command of the card's own: the host can often write it there directly.
constexpr Bytes least_queued_bytes = 256 * KiB;

}  // namespace

Transfers::Transfers(Device& device) : device_(&device) {
  device.guard([&] {
    if (ggml_backend_buffer_type_t pinned = ggml().backend_dev_host_buffer_type(device.handle())) {
      buffer_ = ggml().backend_buft_alloc_buffer(pinned, 2 * largest_transfer);
    }
    if (buffer_ == nullptr)
      buffer_ = ggml().backend_buft_alloc_buffer(ggml().backend_cpu_buffer_type(), 2 * largest_transfer);
    if (buffer_ == nullptr) throw std::bad_alloc();
    memory_ = static_cast<std::byte*>(ggml().backend_buffer_get_base(buffer_));
  });
}

Transfers::~Transfers() {
  if (!device_->failed()) ggml().backend_buffer_free(buffer_);
}

std::byte* Transfers::room_for(std::span<const Place> places, Bytes size) {
  SNUG_ASSERT(size * places.size() <= largest_transfer && arrivals_.empty());
  if (used_ + size * places.size() > largest_transfer) finish_sending();
  for (const Place& to : places) {
    Departure* last = departures_.empty() ? nullptr : &departures_.back();
    if (last != nullptr && to.buffer == last->to.buffer && to.offset == last->to.offset + last->size) {
      last->size += size;
    } else {
      departures_.push_back({to, size});
    }
  }
  std::byte* room = next();
  used_ += size * places.size();
  return room;
}

void Transfers::send(Place to, std::span<const std::byte> bytes) {
  constexpr Bytes piece_bytes = largest_transfer / 4;
  for (Bytes done = 0; done < bytes.size(); done += piece_bytes) {
    const Bytes size = std::min(piece_bytes, bytes.size() - done);
    std::memcpy(room_for(to + done, size), &bytes[done], size);
  }
}

void Transfers::finish_sending() {
  if (departures_.empty()) return;
  device_->wait();
  const bool queued = used_ >= least_queued_bytes;
  used_ = 0;
  for (const auto& [to, size] : departures_) {
    if (queued) {
      ggml().backend_tensor_set_async(device_->backend(), to.bytes, next(), to.offset, size);
    } else {
      ggml().backend_tensor_set(to.bytes, next(), to.offset, size);
    }
    used_ += size;
  }
  departures_.clear();
  used_ = 0;
  if (!queued) return;
  if (device_->has_one_queue()) {
    half_ = largest_transfer - half_;
  } else {
    device_->wait();
  }
}

void Transfers::fetch(Place from, std::span<std::byte> to) {
  SNUG_ASSERT(departures_.empty());
  while (!to.empty()) {
    if (used_ == largest_transfer) finish_fetching();
    const Bytes size = std::min<Bytes>(to.size(), largest_transfer - used_);
    ggml().backend_tensor_get_async(device_->backend(), from.bytes, next(), from.offset, size);
    arrivals_.push_back({next(), to.first(size)});
    used_ += size;
    from = from + size;
    to = to.subspan(size);
  }
}

void Transfers::finish_fetching() {
  device_->wait();
  for (const Arrival& arrival : arrivals_) std::memcpy(arrival.to.data(), arrival.from, arrival.to.size());
  arrivals_.clear();
  used_ = 0;
}

}  // namespace snug::gpu
