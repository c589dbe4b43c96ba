#pragma once

#include <cstddef>
#include <span>
#include <utility>

#include "base/bytes.h"

namespace snug::os {

// Memory is taken in multiples of this: 4 KiB, or on some Arm systems 16 or 64.
Bytes page_size();

// Zeroed memory straight from the system, which gets it all back at destruction.
// A run of at least `huge_page` bytes is aligned for huge pages and asks for them; it is not rounded up to one.
class Pages {
 public:
  static constexpr Bytes huge_page = 2 * MiB;

  Pages() = default;
  explicit Pages(Bytes size);  // throws Failure::memory when the system refuses
  Pages(Pages&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  Pages& operator=(Pages&& other) noexcept {
    Pages taken(std::move(other));
    std::swap(bytes_, taken.bytes_);
    return *this;
  }
  ~Pages();

  std::span<std::byte> bytes() const { return bytes_; }

  void truncate(Bytes size);

 private:
  std::span<std::byte> bytes_;
};

}  // namespace snug::os
