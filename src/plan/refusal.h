#pragma once

#include "plan/problem.h"

namespace snug::plan {

// Why `context` tokens do not fit, or would be too slow, and what would do. Its figures are the host's.
Refusal refuse(const Problem& problem, const Budget& budget, int context);

}  // namespace snug::plan
