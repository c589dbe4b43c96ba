#include "backends/cpu/footprint.h"

#include <algorithm>

#include "backends/cpu/matrix_node.h"

namespace snug::cpu {

Footprint::Footprint(const graph::Graph& model, graph::BatchLimits limits, Layout layout)
    : weights(model, layout), kv(model) {
  const auto work_bytes = [&](const graph::Node& node) -> Bytes {
    const int rows = graph::most_rows(model[node.outputs[0]], limits);
    std::optional<MatrixNode> matrices = as_matrix_node(model, node, rows, weights, portable_kernels);
    return matrices ? projection_work_bytes(matrices->inputs, matrices->projections(), matrices->routing) : 0;
  };
  scratch = graph::lay_out_scratch(model, limits, {.alignment = 64, .work_bytes = work_bytes});
}

Bytes Footprint::scratch_bytes() const { return std::max(scratch.size, weights.load_buffer_bytes()); }

}  // namespace snug::cpu
