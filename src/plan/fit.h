// The search for sizes that stay within a budget.
#pragma once

#include <optional>
#include <vector>

#include "plan/needs.h"
#include "plan/plan.h"

namespace snug::plan {

// The largest of [least, most] that passes a test which, once failed, stays failed.
template <class Test>
std::optional<int> largest_passing(int least, int most, const Test& passes) {
  if (least > most || !passes(least)) return std::nullopt;
  while (least < most) {
    const int middle = most - (most - least) / 2;
    if (passes(middle)) {
      least = middle;
    } else {
      most = middle - 1;
    }
  }
  return least;
}

class Fit {
 public:
  Fit(const graph::Graph& model, int parallel, int threads);

  // The least that runs one sequence of `context` tokens.
  DevicePlan least(int context) const { return sized(choices_.back(), context, context).devices[0]; }

  // With the largest batch that fits, and then the largest pool.
  std::optional<Plan> at_context(int context, Bytes budget) const;

  // A whole number of KV pages unless it is `most`. With `full_batch`, prompts stay as fast as they can be.
  std::optional<int> longest_context(int least, int most, Bytes budget, bool full_batch) const;

 private:
  struct Choice {
    int batch_tokens;
    Needs needs;
  };

  Plan sized(const Choice& choice, int context, int kv_tokens) const;

  int parallel_;
  int threads_;
  std::vector<Choice> choices_;  // the largest batch first
};

}  // namespace snug::plan
