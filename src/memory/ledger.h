// The account of every byte that grows with the model or the load. Reserve, then allocate.
#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <utility>

#include "base/bytes.h"
#include "os/pages.h"

namespace snug::memory {

enum class Tag { weights, kv, scratch, requests };

class Ledger;

// Gives its bytes back when it goes.
class Reservation {
 public:
  Reservation() = default;
  Reservation(Reservation&& other) noexcept;
  Reservation& operator=(Reservation&& other) noexcept;
  ~Reservation();

 private:
  friend class Ledger;
  friend class Buffer;
  Reservation(std::atomic<Bytes>& account, Bytes size);

  std::atomic<Bytes>* account_ = nullptr;
  Bytes size_ = 0;
};

// Zeroed, page-aligned memory that stands in the ledger.
class Buffer {
 public:
  Buffer() = default;

  std::span<std::byte> bytes() const { return pages_.bytes(); }
  std::byte* data() const { return bytes().data(); }

  // Gives back all but the first `size` bytes.
  void truncate(Bytes size);

 private:
  friend class Ledger;

  Reservation reservation_;
  os::Pages pages_;
};

// What the machine has room for at this moment.
struct Room {
  Bytes bytes = 0;
  std::string limited_by;
};

Room read_host_room();

// One thread takes from it, and any may give back. It must outlive what it hands out.
class Ledger {
 public:
  // Left free at every allocation, for page tables and the heap.
  static constexpr Bytes headroom = 2 * MiB;

  explicit Ledger(Bytes limit, std::function<Room()> read_room = read_host_room);
  Ledger(const Ledger&) = delete;
  Ledger& operator=(const Ledger&) = delete;
  ~Ledger();

  // Asked to give back that many bytes before anything but weights is refused.
  void set_reclaimer(std::function<void(Bytes)> reclaim) { reclaim_ = std::move(reclaim); }

  // Throws Failure::memory past the limit.
  Reservation reserve(Tag tag, Bytes size);

  // Also throws when the machine no longer has the room, since Linux would grant the memory and kill on first touch.
  // Fill the buffer before the next call, or the machine's figure will not show it.
  Buffer allocate(Tag tag, Bytes size);

  // Makes the system hand over every page now, rather than at its first use.
  Buffer allocate_touched(Tag tag, Bytes size);

  Bytes used(Tag tag) const { return used_.at(static_cast<std::size_t>(tag)); }
  Bytes used() const;
  Bytes unused() const { return limit_ - used(); }
  Room room() const { return read_room_(); }

 private:
  bool reclaim(Tag tag, Bytes size) const;

  Bytes limit_;
  std::function<Room()> read_room_;
  std::function<void(Bytes)> reclaim_;
  std::array<std::atomic<Bytes>, 4> used_{};
};

}  // namespace snug::memory
