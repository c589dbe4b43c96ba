// Turns a placement into a plan: the batch, the ring, what more the cards hold at the start, and each device's part.
#pragma once

#include <optional>

#include "plan/placement.h"

namespace snug::plan {

// Nothing if even the smallest plan is over the budget. Without `pool`, the sequences share one context's worth.
std::optional<Plan> fit(const Problem& problem, const Budget& budget, int context, bool pool = true);

// Too slow is a refusal only where paging is to blame.
inline bool fast_enough(bool pages, double tokens_per_second, const Wishes& wishes) {
  return !pages || tokens_per_second >= wishes.min_speed;
}

}  // namespace snug::plan
