// A router's choice of experts, in ggml's operations.
#pragma once

#include "backends/gpu/ggml/tensors.h"
#include "graph/graph.h"

namespace snug::gpu {

struct RoutePlaces {
  Place order;  // of all experts
  Place shares;
  Place work;  // as the footprint sizes it
  Bytes alignment = 0;
};

struct Routed {
  ggml_tensor* experts;
  ggml_tensor* shares;
};

// `bias` is null unless the route has one. The caller appends the shares first.
Routed lower_route(Program& program, const graph::Route& route, int used, ggml_tensor* logits, ggml_tensor* bias,
                   const RoutePlaces& places);

}  // namespace snug::gpu
