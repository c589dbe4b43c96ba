// Bytes on their way to and from a card, through one buffer of the host's, which is pinned if the driver will. Where it
// can, the host fills one half while the card reads the other.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/gpu/ggml/device.h"

namespace snug::gpu {

// A driver's own staging grows to the largest transfer, so none is larger than this. The host's allowance covers it.
inline constexpr Bytes largest_transfer = 8 * MiB;

class Transfers {
 public:
  explicit Transfers(Device& device);
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers();

  // Returns where to write, before the next call, at most `largest_transfer` bytes in all that are to go to the card:
  // `size` for each of the places. Neighbours travel together.
  std::byte* room_for(std::span<const Place> places, Bytes size);
  std::byte* room_for(Place to, Bytes size) { return room_for({&to, 1}, size); }
  void send(Place to, std::span<const std::byte> bytes);

  // Nothing arrives before the work that was started earlier has ended, and all of it before what is started next.
  void finish_sending();

  // `to` is filled, with what the work started so far leaves there, by the time `finish_fetching` returns.
  void fetch(Place from, std::span<std::byte> to);
  void finish_fetching();

 private:
  struct Arrival {
    const std::byte* from;
    std::span<std::byte> to;
  };

  struct Departure {
    Place to;
    Bytes size;
  };

  std::byte* next() const { return memory_ + half_ + used_; }

  Device* device_;
  ggml_backend_buffer_t buffer_ = nullptr;
  std::byte* memory_ = nullptr;
  Bytes half_ = 0;  // the offset of the one that the card is not reading
  Bytes used_ = 0;  // of that
  std::vector<Departure> departures_;
  std::vector<Arrival> arrivals_;
};

}  // namespace snug::gpu
