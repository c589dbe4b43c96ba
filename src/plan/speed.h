#pragma once

#include "graph/graph.h"
#include "plan/machine.h"

namespace snug::plan {

// Predicts one sequence's generation, which waits for memory far more than for arithmetic.
class Speed {
 public:
  Speed(const graph::Graph& model, const Host& host);

  double tokens_per_second(int context) const;

 private:
  double bytes_per_second_;
  double weight_bytes_ = 0;  // what one token reads: all dense weights, and its own experts
  double kv_bytes_per_token_ = 0;
};

}  // namespace snug::plan
