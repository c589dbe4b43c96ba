#include "backends/gpu/ggml/tensors.h"

#include <algorithm>
#include <stdexcept>

namespace snug::gpu {

ggml_tensor* put(ggml_tensor* tensor, Place place) {
  if (place.buffer == nullptr) return tensor;
  void* address = static_cast<char*>(ggml().backend_buffer_get_base(place.buffer)) + place.offset;
  if (ggml().backend_tensor_alloc(place.buffer, tensor, address) != GGML_STATUS_SUCCESS) {
    throw std::runtime_error("it could not prepare a tensor");
  }
  return tensor;
}

Place where(const ggml_tensor* tensor) {
  if (tensor->buffer == nullptr) return {};
  const auto* base = static_cast<const char*>(ggml().backend_buffer_get_base(tensor->buffer));
  return {.buffer = tensor->buffer, .offset = static_cast<Bytes>(static_cast<const char*>(tensor->data) - base)};
}

Tensors::Tensors(std::size_t most, Bytes other_bytes)
    : context_(ggml().init({.mem_size = most * ggml().tensor_overhead() + other_bytes, .no_alloc = true}),
               ggml().free) {}

ggml_tensor* Tensors::make(ggml_type type, Dimensions size, Place place) const {
  return put(ggml().new_tensor_3d(context(), type, size[0], size[1], size[2]), place);
}

Program::Program(std::size_t most)
    : Tensors(most, ggml().graph_overhead_custom(most, false)),
      graph_(ggml().new_graph_custom(context(), most, false)) {}

ggml_tensor* Program::append(ggml_tensor* result) {
  const int first = ggml().graph_n_nodes(graph_);
  ggml().build_forward_expand(graph_, result);
  for (int index = first; index < ggml().graph_n_nodes(graph_); ++index) {
    ggml_tensor* node = ggml().graph_node(graph_, index);
    if (node->buffer == nullptr && node->view_src != nullptr && node->view_src->buffer != nullptr) {
      ggml().backend_view_init(node);
    }
  }
  return result;
}

void Program::forget_operations() {
  for (int index = 0; index < ggml().graph_n_nodes(graph_); ++index) {
    ggml_tensor* node = ggml().graph_node(graph_, index);
    node->op = GGML_OP_NONE;
    std::ranges::fill(node->src, nullptr);
  }
  ggml().graph_clear(graph_);
}

}  // namespace snug::gpu
