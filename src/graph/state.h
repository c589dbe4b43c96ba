// What a recurrent layer remembers of a sequence, however long that is.
#pragma once

#include <algorithm>
#include <cstddef>

#include "graph/graph.h"

namespace snug::graph {

inline constexpr int max_taps = 8;
inline constexpr int max_state_head_size = 256;

// Between devices a state is floats: each channel's last inputs, the oldest first, and then each head's matrix, with a
// row for each number of a value.
struct StateShape {
  int channels = 0;
  int past_inputs = 0;
  int heads = 0;
  int key_size = 0;
  int value_size = 0;

  std::size_t input_numbers() const { return static_cast<std::size_t>(channels) * past_inputs; }
  std::size_t head_numbers() const { return static_cast<std::size_t>(key_size) * value_size; }
  std::size_t numbers() const { return input_numbers() + head_numbers() * heads; }
  Bytes bytes() const { return sizeof(float) * numbers(); }
};

// Of no numbers for a stage that is not recurrent.
inline StateShape state_shape(const Graph& model, const Stage& stage) {
  StateShape shape;
  for (std::size_t index = stage.first_node; index < stage.end_node; ++index) {
    const Node& node = model.nodes[index];
    if (const auto* convolve = std::get_if<Convolve>(&node.operation)) {
      shape.channels = model[node.outputs[0]].width;
      shape.past_inputs = convolve->taps - 1;
    } else if (const auto* rule = std::get_if<DeltaRule>(&node.operation)) {
      shape.heads = rule->value_heads;
      shape.key_size = rule->key_size;
      shape.value_size = rule->value_size;
    }
  }
  return shape;
}

inline bool is_recurrent(const Graph& model, const Stage& stage) { return state_shape(model, stage).numbers() > 0; }

inline bool is_recurrent(const Graph& model) {
  return std::ranges::any_of(model.stages, [&](const Stage& stage) { return is_recurrent(model, stage); });
}

}  // namespace snug::graph
