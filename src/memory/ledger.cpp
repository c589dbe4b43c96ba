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

Reservation::Reservation(std::atomic<Bytes>& account, Bytes size) : account_(&account), size_(size) { account += size; }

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

void Buffer::truncate(Bytes size) {
  pages_.truncate(size);
  *reservation_.account_ -= std::exchange(reservation_.size_, size) - size;
}

Room read_host_room() {
  os::HostMemory host = os::read_host_memory_often();
  return {host.available, std::move(host.limited_by)};
}

Ledger::Ledger(Bytes limit, std::function<Room()> read_room) : limit_(limit), read_room_(std::move(read_room)) {}

Ledger::~Ledger() { SNUG_ASSERT(used() == 0); }

Bytes Ledger::used() const { return std::accumulate(used_.begin(), used_.end(), Bytes{0}); }

bool Ledger::reclaim(Tag tag, Bytes size) const {
  if (tag == Tag::weights || !reclaim_) return false;
  reclaim_(size);
  return true;
}

Reservation Ledger::reserve(Tag tag, Bytes size) {
  if (const Bytes left = unused(); size > left) reclaim(tag, size - left);
  if (size > unused()) {
    fail(Failure::memory, "no room for {}: {} is needed, and {} of the plan's {} is left", purpose(tag),
         format_bytes(size), format_bytes(unused()), format_bytes(limit_));
  }
  return {used_.at(static_cast<std::size_t>(tag)), size};
}

Buffer Ledger::allocate(Tag tag, Bytes size) {
  Buffer buffer;
  buffer.reservation_ = reserve(tag, size);
  Room room = read_room_();
  // The system's count is coarse, and frees a huge page only as a whole.
  if (room.bytes < size + headroom && reclaim(tag, size + 3 * headroom - room.bytes)) room = read_room_();
  if (room.bytes < size + headroom) {
    fail(Failure::memory, "no room for {}: {} is needed, and only {} is free now, limited by {}", purpose(tag),
         format_bytes(size + headroom), format_bytes(room.bytes), room.limited_by);
  }
  buffer.pages_ = os::Pages(size);
  return buffer;
}

Buffer Ledger::allocate_touched(Tag tag, Bytes size) {
  Buffer buffer = allocate(tag, size);
  for (Bytes offset = 0; offset < size; offset += 4 * KiB) {
    *static_cast<volatile std::byte*>(buffer.data() + offset) = std::byte{0};
  }
  return buffer;
}

}  // namespace snug::memory
