#include "memory/ledger.h"

#include <numeric>
#include <utility>

#include "base/error.h"
#include "os/memory.h"

namespace snug::memory {
namespace {

const char* purpose(Tag tag) {
  constexpr std::array names = {"the weights", "the KV cache", "scratch space", "a request"};
  return names.at(static_cast<std::size_t>(tag));
}

}  // namespace

Reservation::Reservation(Bytes& account, Bytes size) : account_(&account), size_(size) { account += size; }

Reservation::Reservation(Reservation&& other) noexcept { *this = std::move(other); }

Reservation& Reservation::operator=(Reservation&& other) noexcept {
  if (this == &other) return *this;
  if (account_ != nullptr) *account_ -= size_;
  account_ = std::exchange(other.account_, nullptr);
  size_ = other.size_;
  return *this;
}

Reservation::~Reservation() {
  if (account_ != nullptr) *account_ -= size_;
}

void Buffer::touch() const {
  for (Bytes offset = 0; offset < bytes().size(); offset += 4 * KiB) {
    *static_cast<volatile std::byte*>(data() + offset) = std::byte{0};
  }
}

Room read_host_room() {
  os::HostMemory host = os::read_host_memory();
  return {host.available, std::move(host.limited_by)};
}

Ledger::Ledger(Bytes limit, std::function<Room()> read_room) : limit_(limit), read_room_(std::move(read_room)) {}

Ledger::~Ledger() { SNUG_ASSERT(used() == 0); }

Bytes Ledger::used() const { return std::accumulate(used_.begin(), used_.end(), Bytes{0}); }

Reservation Ledger::reserve(Tag tag, Bytes size) {
  if (size > limit_ - used()) {
    fail(Failure::memory, "no room for {}: {} is needed, and {} of the plan's {} is left", purpose(tag),
         format_bytes(size), format_bytes(limit_ - used()), format_bytes(limit_));
  }
  return {used_.at(static_cast<std::size_t>(tag)), size};
}

Buffer Ledger::allocate(Tag tag, Bytes size) {
  Buffer buffer;
  buffer.reservation_ = reserve(tag, size);
  const Room room = read_room_();
  if (room.bytes < size + headroom) {
    fail(Failure::memory, "no room for {}: {} is needed, and only {} is free now, limited by {}", purpose(tag),
         format_bytes(size + headroom), format_bytes(room.bytes), room.limited_by);
  }
  buffer.pages_ = os::Pages(size);
  return buffer;
}

}  // namespace snug::memory
