// A model's image encoder, from its projector's file or from its own.
#pragma once

#include "gguf/reader.h"
#include "graph/graph.h"

namespace snug::models {

// Sets the model's `vision`, or its `vision_fault`: a projector that cannot be used does not stand in the way of text.
void add_vision(const gguf::Header& header, graph::Graph& model);

}  // namespace snug::models
