#pragma once

#include "plan/budget.h"
#include "plan/fit.h"
#include "plan/plan.h"

namespace snug::plan {

// Why `context` tokens do not fit, and what would.
Refusal refuse(const graph::Graph& model, const Host& host, const Wishes& wishes, const Fit& fit, int context,
               const Budget& budget);

}  // namespace snug::plan
