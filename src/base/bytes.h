// Sizes in bytes: units, checked arithmetic, and the forms that people type and read.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace snug {

using Bytes = std::uint64_t;

inline constexpr Bytes KiB = 1024;
inline constexpr Bytes MiB = 1024 * KiB;
inline constexpr Bytes GiB = 1024 * MiB;

template <typename T, typename U>
constexpr T divide_up(T value, U step) {
  return static_cast<T>(value / static_cast<T>(step) + (value % static_cast<T>(step) != 0 ? 1 : 0));
}

template <typename T, typename U>
constexpr T round_up(T value, U step) {
  return static_cast<T>(divide_up(value, step) * static_cast<T>(step));
}

// What is left, if anything.
constexpr Bytes left_of(Bytes whole, Bytes part) { return whole > part ? whole - part : 0; }

// For numbers that come from a file or a request. Both throw on overflow.
std::uint64_t checked_add(std::uint64_t a, std::uint64_t b);
std::uint64_t checked_multiply(std::uint64_t a, std::uint64_t b);

// Reads "8G", "8GiB", "7.5 GB" or "1048576", in any letter case. "GB" is decimal; "G" and "GiB" are binary.
Bytes parse_bytes(std::string_view text);

// "762.8 MiB"
std::string format_bytes(Bytes bytes);

}  // namespace snug
