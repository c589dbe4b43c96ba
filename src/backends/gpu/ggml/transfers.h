// Bytes on their way to and from a card, through one buffer of the host's, which is pinned if the driver will.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/gpu/ggml/device.h"

namespace snug::gpu {

// A driver's own staging grows to the largest transfer, so none is larger than this. The host's allowance covers it.
inline constexpr Bytes largest_transfer = 16 * MiB;

class Transfers {
 public:
  explicit Transfers(Device& device);
  Transfers(const Transfers&) = delete;
  Transfers& operator=(const Transfers&) = delete;
  ~Transfers();

  // Returns where to write, before the next call, at most `largest_transfer` bytes that are to go to the card.
  // Neighbours travel together.
  std::byte* room_for(Place to, Bytes size);
  void send(Place to, std::span<const std::byte> bytes);

  // Everything has arrived when it returns.
  void finish_sending();

  // `to` is filled, with what the work started so far leaves there, by the time `finish_fetching` returns.
  void fetch(Place from, std::span<std::byte> to);
  void finish_fetching();

 private:
  struct Arrival {
    const std::byte* from;
    std::span<std::byte> to;
  };

  void start_sending();

  Device* device_;
  ggml_backend_buffer_t buffer_ = nullptr;
  std::byte* memory_ = nullptr;
  Bytes used_ = 0;
  Place unsent_place_;
  Bytes unsent_ = 0;  // the last bytes of those used
  bool sending_ = false;
  std::vector<Arrival> arrivals_;
};

}  // namespace snug::gpu
