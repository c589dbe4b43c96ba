// The host's weights and caches, sent through the card a piece at a time.
#pragma once

#include <vector>

#include "backends/gpu/ggml/lowering.h"
#include "backends/gpu/ggml/transfers.h"

namespace snug::gpu {

// Whether a layer's keys and values fit in the guests' cache, and a page of either in one transfer.
bool cache_can_pass(const graph::Attention& attention, const Footprint& footprint, int capacity);

// Serves the lowering of one run of nodes. What it has lowered so far runs while the host gathers the next piece.
class BorrowedOperands : public Operands {
 public:
  struct CardSide {
    Device& device;
    Transfers& transfers;
    const Buffer& values;
    const Buffer& weights;
    const Buffer* cache;  // may be null if no node attends
    int capacity;
  };

  struct HostSide {
    const graph::Batch& batch;
    const backends::PageTable& pages;
    backends::HostData& data;
  };

  // The host has the router's choice, if any of the nodes multiplies experts. Only those that were chosen are sent.
  BorrowedOperands(const CardSide& card, const graph::Graph& model, const Footprint& footprint,
                   std::span<const graph::Node> nodes, const HostSide& host);

  std::vector<Slice> slices(graph::WeightId weight) const override;
  bool passing() const override { return true; }
  ggml_tensor* weight(const Slice& slice, Program& program) override;

  // Also gives the host the batch's own keys and values to keep.
  CacheTensors cache(const graph::Node& attention, Program& program) override;

 private:
  void run_so_far(Program& program);
  void send_matrix(const Slice& slice);
  void send_pages(int layer, backends::KvPart part, std::span<const int> pages, Place to, Bytes page_bytes);
  std::byte* room_for(std::span<const int> items, Place first, Bytes stride, Bytes size);
  std::span<float> rows_on_host(graph::ValueId id) const;

  CardSide card_;
  const graph::Graph& model_;
  const Footprint& footprint_;
  HostSide host_;
  std::vector<graph::WeightId> routed_;  // the matrices of which `chosen_` are used
  std::vector<int> chosen_;
};

}  // namespace snug::gpu
