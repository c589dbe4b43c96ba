// The limits on stop strings, which hold for a model in the store as for a request.
#pragma once

#include <cstddef>

#include "base/error.h"

namespace snug {

inline void check_stop_count(std::size_t count) {
  constexpr std::size_t most = 1024;
  if (count > most) fail(Failure::usage, "there are {} stop strings; the limit is {}", count, most);
}

inline void check_stop_size(std::size_t bytes) {
  constexpr std::size_t most = 4096;
  if (bytes > most) fail(Failure::usage, "a stop string has {} bytes; the limit is {}", bytes, most);
}

}  // namespace snug
