// The kernel's named values, on FreeBSD and macOS.
#pragma once

#include <sys/types.h>
// It needs the one above.
#include <sys/sysctl.h>

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <string>

#include "base/error.h"

namespace snug::os {

// Of 32 or 64 bits. None if the kernel has no such value.
inline std::optional<std::uint64_t> sysctl_number(const char* name) {
  static_assert(std::endian::native == std::endian::little);
  std::uint64_t number = 0;
  std::size_t size = sizeof number;
  if (::sysctlbyname(name, &number, &size, nullptr, 0) != 0) return std::nullopt;
  return number;
}

inline std::uint64_t memory_figure(const char* name) {
  const std::optional<std::uint64_t> number = sysctl_number(name);
  if (!number) fail("cannot tell how much memory there is: sysctl {} is unreadable", name);
  return *number;
}

// Empty if the kernel has no such value.
inline std::string sysctl_text(const char* name) {
  std::array<char, 256> text{};
  std::size_t size = text.size() - 1;
  return ::sysctlbyname(name, text.data(), &size, nullptr, 0) == 0 ? text.data() : "";
}

}  // namespace snug::os
