#include "graph/liveness.h"

#include <algorithm>

namespace snug::graph {
namespace {

// First fit. Few values are alive at once, so a sorted list will do.
class Arena {
 public:
  explicit Arena(Bytes alignment) : alignment_(alignment) {}

  Extent take(Bytes size) {
    Extent extent{0, round_up(size, alignment_)};
    if (size == 0) return extent;
    auto next = taken_.begin();
    for (; next != taken_.end() && next->offset - extent.offset < extent.size; ++next) {
      extent.offset = next->offset + next->size;
    }
    taken_.insert(next, extent);
    size_ = std::max(size_, extent.offset + extent.size);
    return extent;
  }

  void give_back(Extent extent) {
    std::erase_if(taken_, [&](Extent other) { return extent.size != 0 && other.offset == extent.offset; });
  }

  Bytes size() const { return size_; }

 private:
  Bytes alignment_;
  std::vector<Extent> taken_;
  Bytes size_ = 0;
};

std::size_t index(ValueId id) { return static_cast<std::size_t>(id); }

// For each node, the values that no later one uses.
std::vector<std::vector<ValueId>> last_uses(const Graph& graph) {
  std::vector<std::vector<ValueId>> ending(graph.nodes.size());
  std::vector<bool> used_later(graph.values.size());
  for (const ValueId result : {graph.logits, graph.pooled}) used_later[index(result)] = true;
  for (std::size_t node = graph.nodes.size(); node-- > 0;) {
    for (const auto* values : {&graph.nodes[node].inputs, &graph.nodes[node].outputs}) {
      for (const ValueId value : *values) {
        if (!used_later[index(value)]) ending[node].push_back(value);
        used_later[index(value)] = true;
      }
    }
  }
  return ending;
}

}  // namespace

int most_rows(const Value& value, BatchLimits limits) {
  return value.rows == Rows::tokens ? limits.tokens : limits.outputs;
}

ScratchLayout lay_out_scratch(const Graph& graph, BatchLimits limits, const DeviceTraits& device) {
  const std::vector<std::vector<ValueId>> ending = last_uses(graph);
  ScratchLayout layout{.values = std::vector<Extent>(graph.values.size())};
  Arena arena(device.alignment);
  for (std::size_t node = 0; node < graph.nodes.size(); ++node) {
    for (const ValueId id : graph.nodes[node].outputs) {
      const Value& value = graph[id];
      layout.values[index(id)] = arena.take(sizeof(float) * value.width * most_rows(value, limits));
    }
    layout.work.push_back(arena.take(device.work_bytes(graph.nodes[node])));
    arena.give_back(layout.work.back());
    for (const ValueId id : ending[node]) arena.give_back(layout[id]);
  }
  layout.size = arena.size();
  return layout;
}

}  // namespace snug::graph
