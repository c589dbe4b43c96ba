// What the next best choices would give.
#pragma once

#include <string>
#include <vector>

#include "plan/plan.h"

namespace snug::plan {

struct Alternative {
  std::string flags;  // that ask for it
  Plan plan;
};

// A shorter context and a Q8_0 cache, where they are faster than `plan`, which was made from the same arguments.
std::vector<Alternative> alternatives(const graph::Graph& model, const Machine& machine, const Wishes& wishes,
                                      const Plan& plan);

}  // namespace snug::plan
