// What a card needs to know of a batch: positions, cells, output rows and the masks. InputLayout says where they lie.
#pragma once

#include <vector>

#include "backends/gpu/footprint.h"
#include "backends/gpu/ggml/lowering.h"
#include "backends/gpu/ggml/transfers.h"

namespace snug::gpu {

PassShape shape_of(const graph::Batch& batch, const backends::PageTable& pages);

// The pages, in ascending order, that hold what the batch sees of the tokens before it.
std::vector<int> earlier_pages(const graph::Batch& batch, const backends::PageTable& pages, int window);

class PassInputs {
 public:
  PassInputs(Device& device, const Footprint& footprint, int capacity);

  Place start() const { return buffer_->start(); }

  // Sends nothing if the card has this batch already, from an earlier run of the same pass.
  void send(const graph::Batch& batch, const backends::PageTable& pages, std::span<const float> rope_divisors,
            Transfers& transfers);

  // Valid inputs of any shape, for a pass whose results do not matter.
  void send_blank(const PassShape& shape, Transfers& transfers);

 private:
  void send_mask(const graph::Batch& batch, const backends::Pages& pages, int window, Bytes offset,
                 Transfers& transfers);

  const Footprint* footprint_;
  InputLayout layout_;
  std::unique_ptr<Buffer> buffer_;
  std::vector<int> sent_;  // all that the inputs on the card were made from
  std::vector<int> next_;
  std::vector<int> first_positions_;  // by page
};

// With a base of 1, ggml divides a position by these to get its angles. Empty for a model that rotates nothing.
std::vector<float> rope_divisors(const graph::Graph& model, int context, const backends::HostData& host);

}  // namespace snug::gpu
