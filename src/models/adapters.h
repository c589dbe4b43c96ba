// Puts LoRA adapters into a finished forward pass, whatever its family.
#pragma once

#include "gguf/reader.h"
#include "graph/graph.h"

namespace snug::models {

// No weight is changed: W x becomes W x + B (factor A x), in nodes and weights like any others.
// Throws if an adapter changes a tensor that the pass uses in another way, or not at all.
void apply_adapters(graph::Graph& graph, const gguf::Header& header);

}  // namespace snug::models
