#include "backends/gpu/ggml/support.h"

#include "backends/gpu/ggml/stage_weights.h"

namespace snug::gpu {
namespace {

// Tensors without memory.
class Described : public Operands {
 public:
  Described(const graph::Graph& model, const Footprint& footprint, int capacity, Bytes tensor_limit)
      : model_(model), footprint_(footprint), capacity_(capacity), tensor_limit_(tensor_limit) {}

  std::vector<Slice> slices(graph::WeightId weight) const override {
    return cut(model_, weight, tensor_limit_, footprint_.traits().alignment);
  }

  ggml_tensor* weight(const Slice& slice, Program& program) override { return make_tensor(program, model_, slice, {}); }

  CacheTensors cache(const graph::Node& attention, Program& program) override {
    return make_cache_tensors(program, std::get<graph::Attention>(attention.operation), footprint_.shape().kv_type,
                              capacity_, std::array<Place, 2>{});
  }

 private:
  const graph::Graph& model_;
  const Footprint& footprint_;
  int capacity_;
  Bytes tensor_limit_;
};

}  // namespace

bool can_run(ggml_backend_dev_t device, const graph::Graph& model, const Footprint& footprint, const Lowering& lowering,
             std::size_t first, std::size_t end, const PassShape& shape, Bytes tensor_limit) {
  Described operands(model, footprint, shape.cells, tensor_limit);
  const Lowered lowered = lowering.lower(first, end, shape, operands, {}, {});
  ggml_cgraph* graph = lowered.program.graph();
  for (int node = 0; node < ggml().graph_n_nodes(graph); ++node) {
    const ggml_tensor* result = ggml().graph_node(graph, node);
    if (!ggml().backend_dev_supports_op(device, result)) return false;
    // Some kernels work in memory behind their result, where our layout has the next value.
    const Bytes room = round_up(result->nb[3] * result->ne[3], footprint.traits().alignment);
    if (result->view_src == nullptr &&
        ggml().backend_buft_get_alloc_size(ggml().backend_dev_buffer_type(device), result) > room)
      return false;
  }
  return true;
}

Bytes largest_tensor(ggml_backend_dev_t device) {
  const auto takes = [&](Bytes mebibytes) {
    constexpr std::int64_t columns = 4096;
    const Tensors tensors(3);
    const auto rows = static_cast<std::int64_t>(mebibytes * MiB / (sizeof(float) * columns));
    ggml_tensor* matrix = tensors.make(GGML_TYPE_F32, {columns, rows, 1}, {});
    ggml_tensor* x = tensors.make(GGML_TYPE_F32, {columns, 1, 1}, {});
    return ggml().backend_dev_supports_op(device, ggml().mul_mat(tensors.context(), matrix, x));
  };
  constexpr Bytes beyond_any_model = 64 * GiB / MiB;
  if (takes(beyond_any_model)) return Traits{}.max_tensor;
  Bytes most = 0;
  for (Bytes step = beyond_any_model / 2; step > 0; step /= 2) {
    if (takes(most + step)) most += step;
  }
  return most * MiB;
}

}  // namespace snug::gpu
