#include "backends/gpu/ggml/held_stages.h"

#include <utility>

namespace snug::gpu {

HeldStages::HeldStages(Device& device, const graph::Graph& model, const Footprint& footprint, memory::Ledger& ledger)
    : device_(device),
      model_(model),
      footprint_(footprint),
      ledger_(ledger),
      stage_of_weight_(model.weights.size()),
      stage_of_layer_(static_cast<std::size_t>(model.layers)),
      weights_(model.stages.size()),
      caches_(model.stages.size()),
      states_(model.stages.size()) {
  for (std::size_t index = 0; index < model.stages.size(); ++index) {
    const graph::Stage& stage = model.stages[index];
    for (const graph::WeightId weight : stage.weights) stage_of_weight_[static_cast<std::size_t>(weight)] = index;
    if (stage.kind == graph::StageKind::layer) stage_of_layer_[stage.layer] = index;
  }
}

std::unique_ptr<LayerCache> HeldStages::make_cache(std::size_t stage, int capacity) const {
  for (std::size_t node = model_.stages[stage].first_node; node < model_.stages[stage].end_node; ++node) {
    if (const auto* attention = std::get_if<graph::Attention>(&model_.nodes[node].operation)) {
      return std::make_unique<LayerCache>(device_, *attention, footprint_, stage, capacity, ledger_);
    }
  }
  return nullptr;
}

void HeldStages::take(std::size_t stage, int capacity, std::span<const os::InputFile> files,
                      std::span<std::byte> buffer) {
  auto weights = std::make_unique<StageWeights>(device_, model_, footprint_, stage, ledger_);
  std::unique_ptr<LayerCache> cache = make_cache(stage, capacity);
  if (footprint_.state_bytes(stage) > 0) {
    states_[stage] = std::make_unique<LayerStates>(device_, footprint_, stage, ledger_);
  }
  weights->read(files, buffer);
  weights_[stage] = std::move(weights);
  caches_[stage] = std::move(cache);
}

void HeldStages::drop(std::size_t stage) {
  weights_[stage].reset();
  caches_[stage].reset();
  states_[stage].reset();
}

void HeldStages::resize_caches(int capacity) {
  for (std::size_t stage = 0; stage < caches_.size(); ++stage) {
    if (!caches_[stage] || caches_[stage]->cells() == footprint_.cache_cells(stage, capacity)) continue;
    std::unique_ptr<LayerCache> resized = make_cache(stage, capacity);
    resized->copy_from(*caches_[stage]);
    caches_[stage] = std::move(resized);
  }
}

LayerCache& HeldStages::cache_of_layer(int layer) const {
  LayerCache* cache = cache_of_stage(stage_of_layer_[layer]);
  SNUG_ASSERT(cache != nullptr);
  return *cache;
}

const StageWeights& HeldStages::holder(graph::WeightId weight) const {
  const auto& weights = weights_[stage_of_weight_[static_cast<std::size_t>(weight)]];
  SNUG_ASSERT(weights != nullptr);
  return *weights;
}

}  // namespace snug::gpu
