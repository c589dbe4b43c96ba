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

}  // namespace snug::gpu
