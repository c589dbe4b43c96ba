#include "graph/share.h"

#include <algorithm>
#include <set>
#include <span>

namespace snug::graph {
namespace {

// Of the stages [first, end).
std::span<const Node> nodes_of(const Graph& model, std::size_t first, std::size_t end) {
  const std::size_t start = model.stages[first].first_node;
  return std::span(model.nodes).subspan(start, model.stages[end - 1].end_node - start);
}

std::span<const Node> nodes_of_layer(const Graph& model, int layer) {
  return nodes_of(model, stage_of_layer(model, layer), stage_of_layer(model, layer + 1));
}

bool is_angles(const Node& node) { return std::holds_alternative<RopeAngles>(node.operation); }

// What these nodes take from earlier ones, but for the angles.
std::set<ValueId> taken_by(const Graph& model, std::span<const Node> nodes) {
  std::set<ValueId> taken;
  for (const Node& node : nodes) taken.insert(node.inputs.begin(), node.inputs.end());
  for (const Node& node : nodes) {
    for (const ValueId output : node.outputs) taken.erase(output);
  }
  for (const Node& node : nodes_of(model, 0, 1)) {
    if (is_angles(node)) taken.erase(node.outputs[0]);
  }
  return taken;
}

bool gives(std::span<const Node> nodes, ValueId value) {
  return std::ranges::any_of(nodes, [&](const Node& node) { return std::ranges::count(node.outputs, value) > 0; });
}

ValueId entry_of_layer(const Graph& model, int layer) { return *taken_by(model, nodes_of_layer(model, layer)).begin(); }

void add_stage(Graph& share, Stage stage, std::span<const Node> nodes) {
  stage.first_node = share.nodes.size();
  share.nodes.insert(share.nodes.end(), nodes.begin(), nodes.end());
  stage.end_node = share.nodes.size();
  share.stages.push_back(std::move(stage));
}

void add_bare_input(Graph& share, const Graph& model, ValueId entry) {
  std::vector<Node> nodes = {{Pick{}, {}, {entry}}};
  Stage stage{.kind = StageKind::input};
  for (const Node& node : nodes_of(model, 0, 1)) {
    const auto* angles = std::get_if<RopeAngles>(&node.operation);
    if (angles == nullptr) continue;
    nodes.push_back(node);
    for (const std::optional<WeightId> divisors : {angles->divisors, angles->long_divisors}) {
      if (divisors) stage.weights.push_back(*divisors);
    }
  }
  add_stage(share, std::move(stage), nodes);
}

// A stage is never empty, so this one copies the rows.
void add_bare_head(Graph& share, ValueId rows) {
  const Value value = share[rows];
  share.logits = share.pooled = static_cast<ValueId>(share.values.size());
  share.values.push_back(value);
  const Node copy{Pick{{{.size = value.width, .stride = value.width}}}, {rows}, {share.logits}, share.layers};
  add_stage(share, {.kind = StageKind::head, .layer = share.layers}, {&copy, 1});
}

}  // namespace

std::size_t stage_of_layer(const Graph& model, int layer) {
  const auto found = std::ranges::lower_bound(model.stages.begin() + 1, model.stages.end(), layer, {}, &Stage::layer);
  return static_cast<std::size_t>(found - model.stages.begin());
}

ValueId entry_of(const Graph& model) { return entry_of_layer(model, model.stages[1].layer); }

bool can_be_cut(const Graph& model) {
  if (!model.causal || model.layers < 2) return false;
  std::span<const Node> before = nodes_of(model, 0, 1);
  for (int layer = 0; layer < model.layers; ++layer) {
    const std::set<ValueId> taken = taken_by(model, nodes_of_layer(model, layer));
    if (taken.size() != 1 || !gives(before, *taken.begin())) return false;
    const Value& value = model[*taken.begin()];
    if (value.rows != Rows::tokens || value.width != model[entry_of(model)].width) return false;
    before = nodes_of_layer(model, layer);
  }
  const std::size_t head = model.stages.size() - 1;
  return std::ranges::all_of(taken_by(model, nodes_of(model, head, head + 1)),
                             [&](ValueId value) { return gives(before, value); });
}

Graph share_of(const Graph& model, Layers layers) {
  const bool leads = layers.end == model.layers;
  const ValueId entry = entry_of_layer(model, layers.first);
  Graph share{.family = model.family,
              .layers = model.layers,
              .trained_context = model.trained_context,
              .learned_positions = model.learned_positions,
              .header_bytes = model.header_bytes,
              .values = model.values};
  if (leads) {
    share.vocabulary = model.vocabulary;
    share.purpose = model.purpose;
    share.pooling = model.pooling;
    share.vision = model.vision;
    share.vision_fault = model.vision_fault;
    share.logits = model.logits;
    share.pooled = model.pooled;
    add_stage(share, model.stages[0], nodes_of(model, 0, 1));
  } else {
    add_bare_input(share, model, entry);
  }
  const std::size_t end = leads ? model.stages.size() : stage_of_layer(model, layers.end);
  for (std::size_t stage = stage_of_layer(model, layers.first); stage < end; ++stage) {
    add_stage(share, model.stages[stage], nodes_of(model, stage, stage + 1));
  }
  if (leads) {
    const ValueId looked_up = entry_of(model);
    for (Node& node : share.nodes) std::ranges::replace(node.inputs, entry, looked_up);
  } else {
    add_bare_head(share, entry_of_layer(model, layers.end));
  }

  share.weights.resize(model.weights.size(), {.use = Use::table});
  for (const Stage& stage : share.stages) {
    for (const WeightId id : stage.weights) share.weights[static_cast<std::size_t>(id)] = model[id];
  }
  return share;
}

}  // namespace snug::graph
