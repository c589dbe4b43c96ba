#pragma once

#include <algorithm>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "plan/machine.h"

namespace snug::plan {

// For the error in a reading, and for the system's own needs.
inline Bytes margin_under(Bytes limit) { return std::min(limit, std::clamp(limit / 50, 4 * MiB, 512 * MiB)); }

// The machine's limit is shared with other programs, which must be able to grow until the run notices.
inline Bytes cushion_under(Bytes limit) { return std::max(margin_under(limit), std::min(limit / 8, 64 * MiB)); }

// What a plan may use of the machine's limit, and of --memory.
inline Bytes budget_under(Bytes limit) { return limit - cushion_under(limit); }
inline Bytes budget_under_flag(Bytes limit) { return limit - margin_under(limit); }

// A plan leaves this much for the server to grow, or a few more connections would take back a guaranteed context.
inline Bytes room_to_grow(Bytes budget) { return std::min(budget / 32, 64 * MiB); }

// The least whole number of MiB under which the budget covers `needed`.
inline Bytes limit_covering(Bytes needed, Bytes (*budget)(Bytes) = budget_under) {
  Bytes limit = round_up(needed, MiB);
  while (budget(limit) < needed) limit += MiB;
  return limit;
}

struct Budget {
  Bytes bytes = 0;
  std::string limited_by;
};

inline Budget host_budget(const Host& host, std::optional<Bytes> memory) {
  const Bytes of_machine = budget_under(host.available);
  if (memory && budget_under_flag(*memory) <= of_machine) return {budget_under_flag(*memory), "--memory"};
  return {of_machine, host.limited_by};
}

}  // namespace snug::plan
