#include "backends/gpu/ggml/transfers.h"

#include <algorithm>
#include <cstring>

namespace snug::gpu {
namespace {

// From this size on, the card reads one piece while the host writes the next.
constexpr Bytes piece_bytes = 2 * MiB;

}  // namespace

Transfers::Transfers(Device& device) : device_(&device) {
  device.guard([&] {
    if (ggml_backend_buffer_type_t pinned = ggml().backend_dev_host_buffer_type(device.handle())) {
      buffer_ = ggml().backend_buft_alloc_buffer(pinned, largest_transfer);
    }
    if (buffer_ == nullptr)
      buffer_ = ggml().backend_buft_alloc_buffer(ggml().backend_cpu_buffer_type(), largest_transfer);
    if (buffer_ == nullptr) throw std::bad_alloc();
    memory_ = static_cast<std::byte*>(ggml().backend_buffer_get_base(buffer_));
  });
}

Transfers::~Transfers() {
  if (!device_->failed()) ggml().backend_buffer_free(buffer_);
}

std::byte* Transfers::room_for(Place to, Bytes size) {
  SNUG_ASSERT(size <= largest_transfer && arrivals_.empty());
  if (used_ + size > largest_transfer) finish_sending();
  const bool follows = to.buffer == unsent_place_.buffer && to.offset == unsent_place_.offset + unsent_;
  if (!follows || unsent_ >= piece_bytes) start_sending();
  if (unsent_ == 0) unsent_place_ = to;
  unsent_ += size;
  used_ += size;
  return memory_ + used_ - size;
}

void Transfers::send(Place to, std::span<const std::byte> bytes) {
  for (Bytes done = 0; done < bytes.size(); done += piece_bytes) {
    const Bytes size = std::min(piece_bytes, bytes.size() - done);
    std::memcpy(room_for(to + done, size), &bytes[done], size);
  }
}

void Transfers::start_sending() {
  const std::byte* from = memory_ + used_ - unsent_;
  if (unsent_ >= piece_bytes) {
    ggml().backend_tensor_set_async(device_->backend(), unsent_place_.bytes, from, unsent_place_.offset, unsent_);
    sending_ = true;
  } else if (unsent_ > 0) {
    ggml().backend_tensor_set(unsent_place_.bytes, from, unsent_place_.offset, unsent_);
  }
  unsent_ = 0;
}

void Transfers::finish_sending() {
  start_sending();
  if (sending_) device_->wait();
  sending_ = false;
  used_ = 0;
}

void Transfers::fetch(Place from, std::span<std::byte> to) {
  while (!to.empty()) {
    if (used_ == largest_transfer) finish_fetching();
    const Bytes size = std::min<Bytes>(to.size(), largest_transfer - used_);
    ggml().backend_tensor_get_async(device_->backend(), from.bytes, memory_ + used_, from.offset, size);
    arrivals_.push_back({memory_ + used_, to.first(size)});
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
