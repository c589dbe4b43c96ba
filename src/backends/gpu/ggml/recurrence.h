// Convolve and DeltaRule in ggml's operations, and the states that they work on.
#pragma once

#include <functional>
#include <span>

#include "backends/gpu/footprint.h"
#include "backends/gpu/ggml/device.h"
#include "backends/state_table.h"
#include "graph/state.h"
#include "memory/ledger.h"

namespace snug::gpu {

// One layer's, in all slots. Each lies as it goes between devices, which is how ggml's kernels take it.
class LayerStates {
 public:
  LayerStates(Device& device, const Footprint& footprint, std::size_t stage, memory::Ledger& ledger);

  Place place(int slot) const { return pieces_.places[slot]; }

  void read(int slot, std::span<float> into) const;
  void write(int slot, std::span<const float> from);

 private:
  memory::Reservation reservation_;
  Pieces pieces_;
};

// ggml's backends claim more shapes than they have kernels for, and abort on the rest.
bool has_kernels(const graph::StateShape& shape);

// Each operation is appended at once, and a step's come after the last one's: they share the node's work.
struct Recurrence {
  static constexpr std::size_t tensors_per_step = 33;  // of both operations

  Program& program;
  graph::StateShape shape;
  std::span<const backends::StateStep> steps;
  std::function<Place(int slot)> state;
  Place output;
  Place work;
  Bytes alignment = 0;

  ggml_tensor* convolve(ggml_tensor* x, ggml_tensor* kernel) const;
  ggml_tensor* delta_rule(const graph::DeltaRule& rule, ggml_tensor* heads, ggml_tensor* rates, ggml_tensor* fadings,
                          ggml_tensor* decay, ggml_tensor* decay_bias) const;

 private:
  ggml_tensor* state_before(const backends::StateStep& step, Dimensions size, Bytes offset) const;
};

}  // namespace snug::gpu
