#include "backends/cpu/footprint.h"

#include <algorithm>

#include "backends/accelerator.h"
#include "backends/cpu/attention.h"
#include "backends/cpu/kv_cache.h"
#include "backends/cpu/matrix_node.h"
#include "backends/cpu/state_cache.h"
#include "backends/cpu/weights/residence.h"
#include "backends/cpu/weights/vector_weights.h"
#include "graph/attention.h"

namespace snug::cpu {

Footprint::Footprint(const graph::Graph& model, const Shape& shape) {
  const Slices slices(model);
  fixed_weight_bytes_ = VectorWeights::size(model) + Residence::bytes_per_slice * slices.count();
  slot_bytes_ = slices.slot_bytes();

  Bytes card_buffer = backends::Accelerator::least_buffer_bytes;
  std::vector<bool> counted(slices.sheets().size());
  for (const graph::Stage& stage : model.stages) {
    Bytes& weights = weight_bytes_.emplace_back(0);
    CacheBytes& cache = caches_.emplace_back();
    const graph::StateShape state = graph::state_shape(model, stage);
    cache.states = state_slot_bytes(state) * backends::state_slots(shape.sequences);
    card_buffer = std::max(card_buffer, state.bytes());
    for (std::size_t node = stage.first_node; node < stage.end_node; ++node) {
      for (const Sheet& sheet : slices.of_node(node)) {
        if (!counted[&sheet - slices.sheets().data()]) weights += slices.bytes(sheet);
        counted[&sheet - slices.sheets().data()] = true;
      }
    }
    if (const graph::Attention* attention = graph::attention_of(model, stage)) {
      (attention->window > 0 ? cache.window_page : cache.page) += layer_page_bytes(*attention, shape.kv_type);
      card_buffer = std::max(card_buffer, unpacked_page_bytes(*attention));
    }
  }

  const auto work_bytes = [&](const graph::Node& node) -> Bytes {
    if (const auto* attention = std::get_if<graph::Attention>(&node.operation)) {
      return attention_work_bytes(*attention, shape.limits);
    }
    const int rows = graph::most_rows(model[node.outputs[0]], shape.limits);
    std::optional<MatrixNode> matrices =
        as_matrix_node(model, slices, &node - model.nodes.data(), rows, portable_kernels);
    return matrices ? Multiplication::work_bytes(matrices->inputs, matrices->projections(), matrices->routing) : 0;
  };
  scratch_ = graph::lay_out_scratch(model, shape.limits, {.alignment = 64, .work_bytes = work_bytes});
  scratch_bytes_ = std::max(scratch_.size, shape.feeds_cards ? card_buffer : 0);
}

Bytes Footprint::ring_bytes(int slots) const { return slot_bytes_ * slots; }

void check_kv_type(const graph::Graph& model, gguf::Type kv_type) {
  const gguf::TypeInfo& type = gguf::info(kv_type);
  for (const graph::Stage& stage : model.stages) {
    const graph::Attention* attention = graph::attention_of(model, stage);
    if (attention == nullptr) continue;
    for (const int size : {attention->key_size, attention->value_size}) {
      if (size % type.block_weights == 0) continue;
      fail(Failure::usage,
           "a {} cache needs heads of a multiple of {} numbers, and this model's have {}: use --kv-type f16", type.name,
           type.block_weights, size);
    }
  }
}

}  // namespace snug::cpu
