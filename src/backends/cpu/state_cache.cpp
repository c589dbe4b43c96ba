#include "backends/cpu/state_cache.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/kernels/delta_rule.h"
#include "base/error.h"

namespace snug::cpu {
namespace {

// Calls `visit(ours, plain)` with each number's place here, and in a state that goes between devices.
template <class Visit>
void for_each_number(const graph::StateShape& shape, const Visit& visit) {
  std::size_t plain = 0;
  for (int channel = 0; channel < shape.channels; ++channel) {
    for (std::size_t input = 0; std::cmp_less(input, shape.past_inputs); ++input) {
      visit(input * shape.channels + channel, plain++);
    }
  }
  for (std::size_t column = 0; std::cmp_less(column, shape.heads * shape.value_size); ++column) {
    const std::size_t lane = column % state_panel_columns;
    const std::size_t first = shape.input_numbers() + (column - lane) * shape.key_size + lane;
    for (std::size_t row = 0; std::cmp_less(row, shape.key_size); ++row) {
      visit(first + row * state_panel_columns, plain++);
    }
  }
}

}  // namespace

Bytes state_slot_bytes(const graph::StateShape& shape) { return round_up(shape.bytes(), 4 * KiB); }

StateCache::StateCache(const graph::Graph& model, const std::vector<bool>& stages, memory::Ledger& ledger)
    : ledger_(&ledger), layers_(static_cast<std::size_t>(model.layers)) {
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    const graph::StateShape shape = graph::state_shape(model, model.stages[stage]);
    if (shape.numbers() > 0) layers_[model.stages[stage].layer] = {shape, stages[stage]};
  }
}

memory::Buffer StateCache::allocate(const Layer& layer) const {
  return ledger_->allocate_touched(memory::Tag::kv, state_slot_bytes(layer.shape));
}

void StateCache::add_slot(int slot) {
  if (slot < std::ssize(held_) && held_[slot]) return;
  held_.resize(std::max<std::size_t>(held_.size(), slot + 1));
  for (Layer& layer : layers_) layer.slots.resize(held_.size());
  held_[slot] = true;
  try {
    for (Layer& layer : layers_) {
      if (layer.here) layer.slots[slot] = allocate(layer);
    }
  } catch (...) {
    drop_slot(slot);
    throw;
  }
}

void StateCache::drop_slot(int slot) {
  held_[slot] = false;
  for (Layer& layer : layers_) layer.slots[slot] = {};
}

void StateCache::drop_unused(const backends::StateTable& table) {
  for (int slot = 0; slot < std::ssize(held_); ++slot) {
    if (held_[slot] && !table.in_use(slot)) drop_slot(slot);
  }
}

Bytes StateCache::bytes() const {
  Bytes size = 0;
  for (const Layer& layer : layers_) size += layer.here ? state_slot_bytes(layer.shape) : 0;
  return size * std::ranges::count(held_, true);
}

void StateCache::add_layer(int layer) {
  std::vector<memory::Buffer> slots(held_.size());
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    if (held_[slot]) slots[slot] = allocate(layers_[layer]);
  }
  layers_[layer].slots = std::move(slots);
  layers_[layer].here = true;
}

void StateCache::drop_layer(int layer) {
  for (memory::Buffer& slot : layers_[layer].slots) slot = {};
  layers_[layer].here = false;
}

std::span<float> StateCache::state_in(std::span<std::byte> buffer, int layer) const {
  SNUG_ASSERT(buffer.size() >= layers_[layer].shape.bytes());
  return {reinterpret_cast<float*>(buffer.data()), layers_[layer].shape.numbers()};
}

void StateCache::read(int layer, int slot, std::span<float> into) const {
  const float* numbers = inputs(layer, slot);
  for_each_number(layers_[layer].shape, [&](std::size_t ours, std::size_t plain) { into[plain] = numbers[ours]; });
}

void StateCache::write(int layer, int slot, std::span<const float> from) {
  float* numbers = inputs(layer, slot);
  for_each_number(layers_[layer].shape, [&](std::size_t ours, std::size_t plain) { numbers[ours] = from[plain]; });
}

}  // namespace snug::cpu
