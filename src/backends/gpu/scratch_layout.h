// Where the intermediate results lie on a card.
#pragma once

#include <functional>
#include <vector>

#include "graph/liveness.h"

namespace snug::gpu {

// For each value, the last node that reads it, or one past all nodes for the results.
std::vector<std::size_t> last_readers(const graph::Graph& model);

// As graph::lay_out_scratch, but sums, RMS norms and rotations overwrite an input that nothing else needs. ggml's fused
// kernels count on that: a matmul fused with the next sum writes the sum while it still reads its own input.
// A router's indices get room for all experts in order, and the angles none, since the card works them out itself.
graph::ScratchLayout lay_out_values(const graph::Graph& model, graph::BatchLimits limits, Bytes alignment,
                                    const std::function<Bytes(const graph::Node&)>& work_bytes);

// Where a DeltaRule's work lies. It starts with the queries and keys of unit length.
struct DeltaWork {
  Bytes repeated = 0;  // those again, for each value head
  Bytes rates = 0;
  Bytes fadings = 0;
  Bytes step_rates = 0;
  Bytes step_fadings = 0;
  Bytes result = 0;  // a step's rows, and the state after them
  Bytes size = 0;
};

DeltaWork lay_out_delta_work(const graph::DeltaRule& rule, int rows, Bytes alignment);

}  // namespace snug::gpu
