// The host's weights, sent through the card a slice at a time.
#pragma once

#include <vector>

#include "backends/gpu/ggml/lowering.h"
#include "backends/gpu/ggml/transfers.h"

namespace snug::gpu {

// Serves the lowering of one node, and runs each slice's product before the next slice takes its room.
class BorrowedWeights : public Operands {
 public:
  // Sends only the experts that `chosen` names. It is empty for dense matrices.
  BorrowedWeights(Device& device, Transfers& transfers, const Buffer& room, const graph::Graph& model,
                  const Footprint& footprint, backends::HostData& host, std::span<const std::int32_t> chosen);

  std::vector<Slice> slices(graph::WeightId weight) const override;
  ggml_tensor* weight(const Slice& slice, Program& program) override;
  CacheTensors cache(const graph::Node& attention, Program& program) override;

 private:
  void send_matrix(const Slice& slice);

  Device& device_;
  Transfers& transfers_;
  const Buffer& room_;
  const graph::Graph& model_;
  const Footprint& footprint_;
  backends::HostData& host_;
  std::vector<int> experts_;
};

}  // namespace snug::gpu
