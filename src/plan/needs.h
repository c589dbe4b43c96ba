// What a run needs on the CPU. The engine reserves by these same figures.
#pragma once

#include "base/bytes.h"
#include "graph/batch.h"
#include "graph/graph.h"
#include "plan/plan.h"

namespace snug::plan {

graph::BatchLimits batch_limits(const Plan& plan);

// For each token of the vocabulary, the sampler keeps a candidate and a count.
Bytes sampler_bytes(const graph::Graph& model);

// The tokens of each sequence's request and cache, and of requests that wait.
Bytes request_bytes(const Plan& plan);

// The sizes that follow from a batch's limits. Working them out takes a pass over the graph; using them does not.
class Needs {
 public:
  Needs(const graph::Graph& model, graph::BatchLimits limits);

  // Without its budget.
  DevicePlan on_cpu(const Plan& plan) const;

 private:
  const graph::Graph* model_;
  Bytes weights_ = 0;
  Bytes kv_page_ = 0;
  Bytes scratch_ = 0;
  Bytes slot_ = 0;
};

}  // namespace snug::plan
