// Finds a graph's attention nodes.
#pragma once

#include <algorithm>

#include "graph/graph.h"

namespace snug::graph {

// Null for a stage that keeps no keys and values.
inline const Attention* attention_of(const Graph& model, const Stage& stage) {
  for (std::size_t node = stage.first_node; node < stage.end_node; ++node) {
    const auto* attention = std::get_if<Attention>(&model.nodes[node].operation);
    if (attention != nullptr && attention->causal) return attention;
  }
  return nullptr;
}

// All of a model's sliding windows have this size, and 0 stands for none.
inline int window_of(const Graph& model) {
  int window = 0;
  for (const Stage& stage : model.stages) {
    if (const Attention* attention = attention_of(model, stage)) window = std::max(window, attention->window);
  }
  return window;
}

}  // namespace snug::graph
