#include "base/bytes.h"

#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/strings.h"

namespace snug {
namespace {

// Returns 0 for a unit that does not exist.
double unit_bytes(const std::string& unit) {
  if (unit.empty() || unit == "b") return 1;
  const std::size_t prefix = std::string_view("kmgtp").find(unit[0]);
  if (prefix == std::string_view::npos) return 0;
  const std::string rest = unit.substr(1);
  const auto power = static_cast<double>(prefix + 1);
  if (rest == "b") return std::pow(1000.0, power);
  return rest.empty() || rest == "i" || rest == "ib" ? std::pow(1024.0, power) : 0;
}

}  // namespace

std::uint64_t checked_add(std::uint64_t a, std::uint64_t b) {
  std::uint64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) fail("a size of {} + {} is too large to be real", a, b);
  return sum;
}

std::uint64_t checked_multiply(std::uint64_t a, std::uint64_t b) {
  std::uint64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) fail("a size of {} x {} is too large to be real", a, b);
  return product;
}

Bytes parse_bytes(std::string_view text) {
  const std::string_view size = trimmed(text);
  double number = 0;
  const auto [end, error] = std::from_chars(size.data(), size.data() + size.size(), number, std::chars_format::fixed);
  const double unit = unit_bytes(lower_case(trimmed(size.substr(static_cast<std::size_t>(end - size.data())))));
  const double bytes = std::round(number * unit);
  if (error != std::errc() || unit == 0 || !(bytes >= 0 && bytes < 0x1p62)) {
    fail(Failure::usage, "\"{}\" is not a size: write it as 8G, 8GiB, 7.5 GB or a number of bytes", text);
  }
  return static_cast<Bytes>(bytes);
}

std::string format_bytes(Bytes bytes) {
  if (bytes < KiB) return fmt::format("{} B", bytes);
  constexpr std::array units = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double value = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024; value /= 1024) ++unit;
  return fmt::format("{:.{}f} {}", value, value < 10 ? 2 : 1, units.at(unit));
}

}  // namespace snug
