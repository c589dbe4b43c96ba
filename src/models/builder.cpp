#include "models/builder.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace snug::models {

using graph::Use;

Builder::Builder(const gguf::Header& header, std::string_view family)
    : settings_(header.metadata, family), tensors_(header) {
  graph_.family = family;
  graph_.header_bytes = header.size;
  start_stage(graph::StageKind::input);
}

void Builder::start_stage(graph::StageKind kind) {
  const std::size_t next = graph_.nodes.size();
  graph_.stages.push_back({.kind = kind, .layer = std::max(layer_, 0), .first_node = next, .end_node = next});
}

bool Builder::next_layer() {
  const bool more = ++layer_ < graph_.layers;
  start_stage(more ? graph::StageKind::layer : graph::StageKind::head);
  return more;
}

std::string Builder::tensor_name(std::string_view name, std::string_view suffix) const {
  const bool in_layer = layer_ >= 0 && layer_ < graph_.layers;
  return in_layer ? fmt::format("blk.{}.{}{}", layer_, name, suffix) : fmt::format("{}{}", name, suffix);
}

bool Builder::has(std::string_view name, std::string_view suffix) const {
  return tensors_.has(tensor_name(name, suffix));
}

graph::WeightId Builder::add_weight(graph::Weight weight) {
  graph_.weights.push_back(std::move(weight));
  return graph_.stages.back().weights.emplace_back(static_cast<graph::WeightId>(graph_.weights.size() - 1));
}

graph::WeightId Builder::take_vector(std::string_view name, int size, std::string_view suffix) {
  return add_weight(tensors_.take(tensor_name(name, suffix), Use::vector, size, 1));
}

std::vector<graph::Linear> Builder::take_fused(std::string_view name, int columns,
                                               std::initializer_list<int> part_rows) {
  const int all_rows = std::accumulate(part_rows.begin(), part_rows.end(), 0);
  const graph::Weight matrix = tensors_.take(tensor_name(name), Use::matrix, columns, all_rows);
  std::optional<graph::Weight> bias;
  if (tensors_.has(tensor_name(name, ".bias")))
    bias = tensors_.take(tensor_name(name, ".bias"), Use::vector, all_rows, 1);
  std::vector<graph::Linear> parts;
  int first = 0;
  for (const int rows : part_rows) {
    parts.push_back({.matrix = add_weight(slice(matrix, first, rows))});
    if (bias) parts.back().bias = add_weight(slice(*bias, first, rows));
    first += rows;
  }
  return parts;
}

graph::Linear Builder::take_linear(std::string_view name, int columns, int rows) {
  return take_fused(name, columns, {rows})[0];
}

std::vector<ValueId> Builder::append(graph::Node node, const std::vector<int>& widths, graph::Rows rows) {
  for (const int width : widths) {
    node.outputs.push_back(static_cast<ValueId>(graph_.values.size()));
    graph_.values.push_back({width, rows});
  }
  node.layer = std::max(layer_, 0);
  graph_.nodes.push_back(std::move(node));
  graph_.stages.back().end_node = graph_.nodes.size();
  return graph_.nodes.back().outputs;
}

std::vector<ValueId> Builder::add_node(graph::Operation operation, std::vector<ValueId> inputs,
                                       const std::vector<int>& widths) {
  const bool selected = std::ranges::any_of(inputs, [&](ValueId x) { return graph_[x].rows == graph::Rows::outputs; });
  if (selected) {
    for (ValueId& x : inputs) x = select_outputs(x);
  }
  return append({std::move(operation), std::move(inputs)}, widths,
                selected ? graph::Rows::outputs : graph::Rows::tokens);
}

ValueId Builder::apply(graph::Operation operation, std::vector<ValueId> inputs, int width) {
  return add_node(std::move(operation), std::move(inputs), {width})[0];
}

ValueId Builder::select_outputs(ValueId x) {
  if (graph_[x].rows == graph::Rows::outputs || graph_.pooling == graph::Pooling::mean) return x;
  return append({graph::SelectOutputs{}, {x}}, {width_of(x)}, graph::Rows::outputs)[0];
}

}  // namespace snug::models
