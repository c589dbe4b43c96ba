// Asks a card, before anything is allocated, whether it has kernels for a model's nodes.
#pragma once

#include "backends/gpu/ggml/lowering.h"

namespace snug::gpu {

// Of the nodes [first, end), with matrices in slices of `tensor_limit` and caches of `shape.cells`.
bool can_run(ggml_backend_dev_t device, const graph::Graph& model, const Footprint& footprint, const Lowering& lowering,
             std::size_t first, std::size_t end, const PassShape& shape, Bytes tensor_limit);

// No call tells this, but a card refuses any operation on a larger tensor.
Bytes largest_tensor(ggml_backend_dev_t device);

}  // namespace snug::gpu
