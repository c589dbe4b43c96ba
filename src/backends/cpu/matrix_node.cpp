#include "backends/cpu/matrix_node.h"

namespace snug::cpu {

std::optional<MatrixNode> as_matrix_node(const graph::Graph& model, const graph::Node& node, int rows,
                                         const Weights& weights, const Kernels& kernels) {
  MatrixNode result;
  const auto linear = [&](const graph::Linear& of) {
    return Linear{weights.matrix(of.matrix), weights.vector(of.bias).data()};
  };
  const auto add = [&](const Projection& projection) { result.all.at(result.count++) = projection; };
  const auto expert_count = [&](graph::WeightId id) { return static_cast<int>(model[id].experts.size()); };

  if (const auto* plain = std::get_if<graph::Matmul>(&node.operation)) {
    for (const graph::Linear& each : plain->linears) add({.up = linear(each)});
  } else if (const auto* gated = std::get_if<graph::GatedMatmul>(&node.operation)) {
    add({.up = linear(gated->up),
         .gate = gated->gate ? std::optional(linear(*gated->gate)) : std::nullopt,
         .activate = gated->activation == graph::Activation::silu ? kernels.silu : kernels.gelu});
  } else if (const auto* into = std::get_if<graph::ExpertGatedMatmul>(&node.operation)) {
    add({.up = linear({into->up}), .gate = linear({into->gate}), .activate = kernels.silu});
    result.routing = {.expert_count = expert_count(into->up), .products_per_input = model[node.inputs[1]].width};
  } else if (const auto* out_of = std::get_if<graph::ExpertMatmul>(&node.operation)) {
    add({.up = linear({out_of->matrix})});
    result.routing = {.expert_count = expert_count(out_of->matrix)};
    rows *= model[node.inputs[1]].width;  // each expert's part of a row is an input of its own
  } else {
    return std::nullopt;
  }
  result.inputs = {.rows = rows, .columns = result.all[0].up.matrix.columns};
  return result;
}

}  // namespace snug::cpu
