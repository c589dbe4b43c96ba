// One stage's weights on a card.
#pragma once

#include <span>
#include <vector>

#include "backends/gpu/footprint.h"
#include "backends/gpu/ggml/device.h"
#include "memory/ledger.h"
#include "os/file.h"

namespace snug::gpu {

ggml_tensor* make_tensor(const Tensors& tensors, const graph::Graph& model, const Slice& slice, Place place);

class StageWeights {
 public:
  // Allocates them. A matrix that the card refuses even on its own is cut into more slices.
  StageWeights(Device& device, const graph::Graph& model, const Footprint& footprint, std::size_t stage,
               memory::Ledger& ledger);

  void read(std::span<const os::InputFile> files, std::span<std::byte> buffer);

  std::vector<Slice> slices(graph::WeightId weight) const;
  ggml_tensor* tensor(const Slice& slice) const;

 private:
  const graph::Graph* model_;
  memory::Reservation reservation_;
  std::vector<Slice> slices_;
  Pieces pieces_;
  Tensors descriptions_{0};
  std::vector<ggml_tensor*> tensors_;  // by slice
};

}  // namespace snug::gpu
