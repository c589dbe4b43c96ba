#pragma once

#include "gguf/reader.h"
#include "graph/graph.h"

namespace snug::models {

// The model's forward pass. Throws when the family is unknown, or a setting or tensor does not suit it.
// The graph keeps no reference to the header.
graph::Graph build_graph(const gguf::Header& header);

}  // namespace snug::models
