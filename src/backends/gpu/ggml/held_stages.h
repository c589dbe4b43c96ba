// The stages that a card holds: their weights and their caches.
#pragma once

#include <memory>
#include <vector>

#include "backends/gpu/ggml/lowering.h"
#include "backends/gpu/ggml/recurrence.h"
#include "backends/gpu/ggml/stage_weights.h"

namespace snug::gpu {

class HeldStages : public Operands {
 public:
  // All must outlive it.
  HeldStages(Device& device, const graph::Graph& model, const Footprint& footprint, memory::Ledger& ledger);

  void take(std::size_t stage, int capacity, std::span<const os::InputFile> files, std::span<std::byte> buffer);
  void drop(std::size_t stage);

  // A layer at a time, so that only one is there twice.
  void resize_caches(int capacity);

  LayerCache* cache_of_stage(std::size_t stage) const { return caches_[stage].get(); }
  LayerCache& cache_of_layer(int layer) const;
  LayerStates& states_of_layer(int layer) const { return *states_[stage_of_layer_[layer]]; }

  std::vector<Slice> slices(graph::WeightId weight) const override { return holder(weight).slices(weight); }
  ggml_tensor* weight(const Slice& slice, Program& /*program*/) override { return holder(slice.weight).tensor(slice); }
  CacheTensors cache(const graph::Node& node, Program& /*program*/) override {
    return cache_of_layer(node.layer).tensors();
  }
  Place state(int layer, int slot) const override { return states_of_layer(layer).place(slot); }

 private:
  const StageWeights& holder(graph::WeightId weight) const;
  std::unique_ptr<LayerCache> make_cache(std::size_t stage, int capacity) const;

  Device& device_;
  const graph::Graph& model_;
  const Footprint& footprint_;
  memory::Ledger& ledger_;
  std::vector<std::size_t> stage_of_weight_;
  std::vector<std::size_t> stage_of_layer_;  // the one that attends
  std::vector<std::unique_ptr<StageWeights>> weights_;
  std::vector<std::unique_ptr<LayerCache>> caches_;
  std::vector<std::unique_ptr<LayerStates>> states_;
};

}  // namespace snug::gpu
