// One layer's keys and values on a card: a row of all KV heads for each cell.
#pragma once

#include <array>

#include "backends/gpu/footprint.h"
#include "backends/gpu/ggml/device.h"
#include "memory/ledger.h"

namespace snug::gpu {

// The keys, then the values. A latent cache has one tensor for both.
using CacheTensors = std::array<ggml_tensor*, 2>;

CacheTensors make_cache_tensors(const Tensors& tensors, const graph::Attention& attention, gguf::Type type,
                                int capacity, std::span<const Place> places);

class LayerCache {
 public:
  LayerCache(Device& device, const graph::Attention& attention, const Footprint& footprint, std::size_t stage,
             int capacity, memory::Ledger& ledger);

  int cells() const { return capacity_; }
  const CacheTensors& tensors() const { return tensors_; }

  // An unused cell must be zero, since a NaN survives the mask. A new cache is.
  void clear();

  // The cells that both have.
  void copy_from(const LayerCache& other);

  void read_page(int page, backends::KvPage into) const;
  void write_page(int page, backends::KvPage from);

 private:
  gguf::Type type_;
  int capacity_;
  std::size_t parts_;  // how many of the tensors differ
  memory::Reservation reservation_;
  Pieces pieces_;
  Tensors descriptions_{2};
  CacheTensors tensors_{};
};

}  // namespace snug::gpu
