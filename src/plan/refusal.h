#pragma once

#include <functional>
#include <optional>
#include <string>

#include "plan/problem.h"

namespace snug::plan {

// Why `context` tokens do not fit, or would be too slow, and what would do. Its figures are the host's.
Refusal refuse(const Problem& problem, const Budget& budget, int context);

// Suggests the longest context below `context` that `serves`, if there is one.
std::optional<std::string> shorter_context(int context, const std::function<bool(int)>& serves);

inline constexpr const char* run_from_disk = "Run it from disk all the same: --min-speed 0.";

}  // namespace snug::plan
