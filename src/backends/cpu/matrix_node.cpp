#include "backends/cpu/matrix_node.h"

#include "backends/cpu/row_operations.h"

namespace snug::cpu {

std::optional<MatrixNode> as_matrix_node(const graph::Graph& model, const Slices& slices, std::size_t node, int rows,
                                         const Kernels& kernels) {
  const auto& [operation, inputs, outputs, layer] = model.nodes[node];
  const std::span<const Sheet> sheets = slices.of_node(node);
  if (sheets.empty() || std::holds_alternative<graph::Embed>(operation)) return std::nullopt;

  MatrixNode result{.inputs = {.rows = rows, .columns = model[sheets[0].matrix].columns},
                    .routing = {.expert_count = sheets[0].experts}};
  for (const Sheet& sheet : sheets) {
    Projection& projection = result.all.at(result.count++);
    projection = {.sheet = &sheet, .up = {model[sheet.matrix].type}};
    if (sheet.gate) projection.gate = {model[*sheet.gate].type};
  }
  if (const auto* gated = std::get_if<graph::GatedMatmul>(&operation)) {
    result.all[0].activate = activation_of(gated->activation, kernels);
  } else if (const auto* experts = std::get_if<graph::ExpertGatedMatmul>(&operation)) {
    result.all[0].activate = activation_of(experts->activation, kernels);
    result.all[0].clamps_up = experts->activation == graph::Activation::clamped;
    result.routing.products_per_input = model[inputs[1]].width;
  } else if (std::holds_alternative<graph::ExpertMatmul>(operation)) {
    result.inputs.rows *= model[inputs[1]].width;  // each expert's part of a row is an input of its own
  } else if (const auto* by_head = std::get_if<graph::HeadMatmul>(&operation)) {
    result.inputs.rows *= by_head->heads;
  }
  return result;
}

}  // namespace snug::cpu
