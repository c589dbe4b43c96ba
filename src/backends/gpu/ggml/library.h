// ggml's libraries, which are loaded at first use: the program starts without them, and without a driver.
#pragma once

#include <ggml-backend.h>

#include <algorithm>
#include <cstdint>
#include <span>

namespace snug::gpu {

// clang-format off
#define SNUG_GGML_FUNCTIONS(X) \
  X(abort) X(set_abort_callback) X(log_set) X(init) X(free) X(tensor_overhead) X(row_size) \
  X(new_graph_custom) X(graph_overhead_custom) X(graph_n_nodes) X(graph_node) X(graph_clear) X(build_forward_expand) \
  X(new_tensor_3d) X(reshape_3d) X(view_2d) X(view_3d) X(permute) X(set_output) \
  X(add) X(mul) X(div) X(clamp) X(sum_rows) X(norm) X(rms_norm) X(soft_max) X(argsort) X(silu) X(gelu) \
  X(add_id) X(swiglu_oai) X(fill) X(repeat) \
  X(swiglu_split) X(geglu_split) X(mul_mat) X(mul_mat_id) X(rope_ext) X(get_rows) X(set_rows) X(cpy) X(cont) \
  X(rope_multi) X(scale) X(tanh) X(sigmoid) \
  X(flash_attn_ext) X(flash_attn_ext_set_prec) X(flash_attn_ext_add_sinks) \
  X(concat) X(repeat_4d) X(softplus) X(ssm_conv) \
  X(backend_reg_name) X(backend_reg_dev_count) X(backend_reg_dev_get) X(backend_dev_backend_reg) \
  X(backend_dev_name) X(backend_dev_description) X(backend_dev_get_props) X(backend_dev_memory) X(backend_dev_init) \
  X(backend_dev_buffer_type) X(backend_dev_host_buffer_type) X(backend_dev_supports_op) X(backend_cpu_buffer_type) \
  X(backend_buft_alloc_buffer) X(backend_buft_get_alignment) X(backend_buft_get_max_size) \
  X(backend_buft_get_alloc_size) X(backend_buffer_free) X(backend_buffer_get_base) X(backend_buffer_clear) \
  X(backend_buffer_set_usage) X(backend_tensor_alloc) X(backend_view_init) X(backend_tensor_copy) \
  X(backend_tensor_set) X(backend_tensor_get) X(backend_tensor_set_async) X(backend_tensor_get_async) \
  X(backend_graph_compute_async) X(backend_synchronize) X(backend_free)
// clang-format on

// Its functions, by their names without "ggml_".
struct Ggml {
// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name
#define SNUG_GGML_MEMBER(name) decltype(&ggml_##name) name = nullptr;
  SNUG_GGML_FUNCTIONS(SNUG_GGML_MEMBER)
#undef SNUG_GGML_MEMBER
  void* gated_delta_net = nullptr;  // early releases lack it, and the later ones differ in its arguments
};

// The devices of every backend that has its driver, the fastest backend's first. The first call loads the libraries.
std::span<const ggml_backend_dev_t> all_devices();

// Only where `all_devices` has found one.
const Ggml& ggml();

// Vulkan's figure wraps around on a card that is over its budget. With unified memory, CUDA's and HIP's is the host's.
constexpr std::size_t truly_free(std::size_t free, std::size_t total) {
  return free > SIZE_MAX / 2 ? 0 : std::min(free, total);
}

}  // namespace snug::gpu
