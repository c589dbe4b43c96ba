#pragma once

#include <algorithm>
#include <string>

#include "base/bytes.h"

namespace snug::plan {

// What a plan may use of a limit. The margin is for the error in the reading, and for the system's own needs.
inline Bytes budget_under(Bytes limit) { return limit - std::min(limit, std::clamp(limit / 50, 4 * MiB, 512 * MiB)); }

// A whole number of MiB under which the budget covers `needed`.
inline Bytes limit_covering(Bytes needed) {
  return round_up(needed + std::clamp(divide_up(needed, 49), 4 * MiB, 512 * MiB), MiB);
}

struct Budget {
  Bytes bytes = 0;
  std::string limited_by;
};

}  // namespace snug::plan
