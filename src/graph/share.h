// Cuts a model between layers, into graphs that are each planned and run as a model is.
#pragma once

#include <cstddef>

#include "graph/graph.h"

namespace snug::graph {

struct Layers {
  int first = 0;
  int end = 0;

  int count() const { return end - first; }
};

// Whether a layer takes nothing from those before it but one row for each token, and the angles.
bool can_be_cut(const Graph& model);

// Weights, values and layers keep their numbers, and the weights that it does not use are empty.
// The share with the last layer has the model's input and head too. Any other's result is its last layer's rows.
// In both, the caller puts the rows of the layer before into `entry_of(share)`, once the input stage has run.
Graph share_of(const Graph& model, Layers layers);

// What the first layer takes from the input stage.
ValueId entry_of(const Graph& model);

// The layer's first, or the head for the one past the last.
std::size_t stage_of_layer(const Graph& model, int layer);

}  // namespace snug::graph
