// The recurrent states of the layers that run on the host, in slots that come and go with the sequences.
#pragma once

#include <span>
#include <vector>

#include "backends/state_table.h"
#include "graph/state.h"
#include "memory/ledger.h"

namespace snug::cpu {

Bytes state_slot_bytes(const graph::StateShape& shape);  // of one layer

// Slots go by the numbers of a StateTable. A function that throws Failure::memory has changed nothing.
class StateCache {
 public:
  // It starts with no slot, and with the layers of the marked stages.
  StateCache(const graph::Graph& model, const std::vector<bool>& stages, memory::Ledger& ledger);

  void add_slot(int slot);  // unless it is there
  void drop_unused(const backends::StateTable& table);
  Bytes bytes() const;

  // A layer that comes later gets all the slots that the others have.
  void add_layer(int layer);
  void drop_layer(int layer);

  // A row of all channels for each past input, and the heads' matrices in the panels of the delta rule's kernel.
  float* inputs(int layer, int slot) const { return reinterpret_cast<float*>(layers_[layer].slots[slot].data()); }
  float* matrices(int layer, int slot) const { return inputs(layer, slot) + layers_[layer].shape.input_numbers(); }

  // Room for one of the layer's states as it goes between devices, at the start of `buffer`.
  std::span<float> state_in(std::span<std::byte> buffer, int layer) const;
  void read(int layer, int slot, std::span<float> into) const;
  void write(int layer, int slot, std::span<const float> from);

 private:
  struct Layer {
    graph::StateShape shape;
    bool here = false;
    std::vector<memory::Buffer> slots;
  };

  memory::Buffer allocate(const Layer& layer) const;
  void drop_slot(int slot);

  memory::Ledger* ledger_;
  std::vector<Layer> layers_;
  std::vector<bool> held_;
};

}  // namespace snug::cpu
