#include "backends/gpu/scratch_layout.h"

#include <optional>
#include <utility>

namespace snug::gpu {
namespace {

std::size_t index(graph::ValueId id) { return static_cast<std::size_t>(id); }

std::optional<graph::ValueId> overwritable_input(const graph::Node& node) {
  if (std::holds_alternative<graph::Add>(node.operation)) return node.inputs[1];
  if (std::holds_alternative<graph::Rope>(node.operation)) return node.inputs[0];
  const auto* norm = std::get_if<graph::Norm>(&node.operation);
  if (norm != nullptr && !norm->centred) return node.inputs[0];
  return std::nullopt;
}

}  // namespace

std::vector<std::size_t> last_readers(const graph::Graph& model) {
  std::vector<std::size_t> last(model.values.size());
  for (std::size_t node = 0; node < model.nodes.size(); ++node) {
    for (const graph::ValueId input : model.nodes[node].inputs) last[index(input)] = node;
  }
  for (const graph::ValueId result : {model.logits, model.pooled}) last[index(result)] = model.nodes.size();
  return last;
}

graph::ScratchLayout lay_out_values(const graph::Graph& model, graph::BatchLimits limits, Bytes alignment,
                                    const std::function<Bytes(const graph::Node&)>& work_bytes) {
  const std::vector<std::size_t> last = last_readers(model);
  std::vector<graph::ValueId> home(model.values.size());
  for (std::size_t value = 0; value < home.size(); ++value) home[value] = static_cast<graph::ValueId>(value);

  // The same flow of values, in which one that overwrites another goes by that one's name.
  graph::Graph flow{.values = model.values};
  for (const graph::Node& node : model.nodes) {
    graph::Node step{.operation = graph::Add{}};
    for (const graph::ValueId input : node.inputs) step.inputs.push_back(home[index(input)]);
    const std::optional<graph::ValueId> input = overwritable_input(node);
    if (input && last[index(*input)] == flow.nodes.size()) {
      home[index(node.outputs[0])] = home[index(*input)];
    } else {
      step.outputs = node.outputs;
    }
    int& width = flow.values[index(node.outputs[0])].width;
    if (std::holds_alternative<graph::Route>(node.operation)) width = model[node.inputs[0]].width;
    if (std::holds_alternative<graph::RopeAngles>(node.operation)) width = 0;
    flow.nodes.push_back(std::move(step));
  }
  flow.logits = home[index(model.logits)];
  flow.pooled = home[index(model.pooled)];

  const auto work_of_step = [&](const graph::Node& step) { return work_bytes(model.nodes[&step - flow.nodes.data()]); };
  graph::ScratchLayout layout = graph::lay_out_scratch(flow, limits, {alignment, work_of_step});
  for (std::size_t value = 0; value < home.size(); ++value) layout.values[value] = layout[home[value]];
  return layout;
}

DeltaWork lay_out_delta_work(const graph::DeltaRule& rule, int rows, Bytes alignment) {
  DeltaWork at;
  const auto take = [&](Bytes numbers) {
    return std::exchange(at.size, at.size + round_up(sizeof(float) * numbers, alignment));
  };
  const Bytes heads = static_cast<Bytes>(rule.value_heads) * rows;
  take(Bytes{2} * rule.key_size * rule.key_heads * rows);
  at.repeated = take(rule.tiled ? 0 : 2 * heads * rule.key_size);
  for (Bytes* part : {&at.rates, &at.fadings, &at.step_rates, &at.step_fadings}) *part = take(heads);
  at.result = take(static_cast<Bytes>(rule.value_heads) * rule.value_size * (rows + rule.key_size));
  return at;
}

}  // namespace snug::gpu
