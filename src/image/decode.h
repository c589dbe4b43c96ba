// JPEG, PNG and WebP files. Every error here is Failure::usage.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "base/bytes.h"

namespace snug::image {

// Of one request.
inline constexpr std::size_t max_images = 64;
inline constexpr Bytes max_file_bytes = 32 * MiB;  // together

inline constexpr Bytes max_pixels = 64 * 1024 * 1024;
inline constexpr int max_aspect = 200;

struct Size {
  int width = 0;
  int height = 0;

  Bytes area() const { return static_cast<Bytes>(width) * static_cast<Bytes>(height); }
  bool operator==(const Size&) const = default;
};

struct Header {
  Size stored;
  int orientation = 1;   // Exif's
  Bytes work_bytes = 0;  // the most that the library takes while it decodes

  Size upright() const { return orientation > 4 ? Size{stored.height, stored.width} : stored; }
  Bytes pixel_bytes() const { return 4 * stored.area(); }
};

// Red, green and blue bytes, upright.
struct View {
  const std::uint8_t* origin = nullptr;
  Size size;
  std::ptrdiff_t right = 0;  // from a pixel to the next
  std::ptrdiff_t down = 0;
};

// Decodes nothing, and refuses what is past the limits.
Header read_header(std::string_view file);

// `room` has the header's `pixel_bytes`. What is transparent comes to lie on white.
View decode(std::string_view file, std::span<std::uint8_t> room);

}  // namespace snug::image
