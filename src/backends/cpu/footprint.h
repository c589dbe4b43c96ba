// Every size and offset of a model on the CPU. The planner adds them up, and the backend allocates by them.
#pragma once

#include "backends/cpu/kv_cache.h"
#include "backends/cpu/weights.h"
#include "graph/liveness.h"

namespace snug::cpu {

struct Footprint {
  Footprint(const graph::Graph& model, graph::BatchLimits limits, Layout layout);

  // Loading is over before the first pass, so it borrows the scratch buffer.
  Bytes scratch_bytes() const;

  Weights weights;
  KvLayout kv;
  graph::ScratchLayout scratch;
};

}  // namespace snug::cpu
