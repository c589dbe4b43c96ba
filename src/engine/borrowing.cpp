#include "engine/borrowing.h"

#include <algorithm>
#include <cstdint>
#include <optional>

#include "graph/liveness.h"

namespace snug::engine {
namespace {

template <class... Operations>
bool is_one_of(const graph::Node& node) {
  return (std::holds_alternative<Operations>(node.operation) || ...);
}

std::int64_t queries_per_cached_token(const graph::Attention& attention, const graph::Batch& batch) {
  std::int64_t cached = 0;
  std::int64_t pairs = 0;
  for (const graph::Run& run : batch.runs) {
    const int length = run.first_position + run.rows;
    const std::int64_t seen = attention.window > 0 ? std::min(length, attention.window + run.rows) : length;
    cached += seen;
    pairs += seen * run.rows;
  }
  return pairs / cached;
}

// How many tokens use each thing that the node needs sent, on average. None for one that needs nothing large, and 0 for
// one that stays on the host.
std::optional<std::int64_t> uses_of_operands(const graph::Graph& model, const graph::Node& node,
                                             const graph::Batch& batch) {
  const std::int64_t rows = graph::rows_in(batch, model[node.outputs[0]]);
  const auto for_each_expert = [&](graph::WeightId matrix) {
    return rows * model[node.inputs[1]].width / std::ssize(model[matrix].experts);
  };
  if (const auto* into = std::get_if<graph::ExpertGatedMatmul>(&node.operation)) return for_each_expert(into->up);
  if (const auto* out_of = std::get_if<graph::ExpertMatmul>(&node.operation)) return for_each_expert(out_of->matrix);
  if (const auto* attention = std::get_if<graph::Attention>(&node.operation)) {
    return attention->causal ? queries_per_cached_token(*attention, batch) : 0;
  }
  if (is_one_of<graph::Matmul, graph::GatedMatmul, graph::HeadMatmul>(node)) return rows;
  if (is_one_of<graph::Convolve, graph::DeltaRule>(node)) return 0;
  return std::nullopt;
}

}  // namespace

std::size_t borrowed_end(const graph::Graph& model, std::size_t first, std::size_t end, const graph::Batch& batch,
                         int least_tokens, const std::function<bool(std::size_t node)>& can_borrow) {
  least_tokens = std::max(least_tokens, 1);
  if (std::ssize(batch.tokens) < least_tokens || first < model.stages.front().end_node) return first;
  bool pays = false;
  std::size_t next = first;
  while (next < end) {
    const graph::Node& node = model.nodes[next];
    const std::optional<std::int64_t> uses = uses_of_operands(model, node, batch);
    if (uses.value_or(least_tokens) < least_tokens || !can_borrow(next)) break;
    pays = pays || uses.has_value();
    ++next;
    if (is_one_of<graph::Route>(node)) break;  // the host must learn which experts to send
  }
  return pays ? next : first;
}

}  // namespace snug::engine
