// The graph's five kinds of matrix multiplication, in the one form that a Multiplication takes.
#pragma once

#include <array>
#include <optional>

#include "backends/cpu/projection.h"
#include "graph/graph.h"

namespace snug::cpu {

// Shapes only: the caller adds where the inputs, the experts' indices, the biases and the results lie.
struct MatrixNode {
  Inputs inputs;
  Routing routing;
  std::array<Projection, max_projections> all;
  std::size_t count = 0;

  std::span<Projection> projections() { return {all.data(), count}; }
};

// For a node whose first input has `rows` rows. Nothing if it multiplies no matrix.
std::optional<MatrixNode> as_matrix_node(const graph::Graph& model, const Slices& slices, std::size_t node, int rows,
                                         const Kernels& kernels);

}  // namespace snug::cpu
