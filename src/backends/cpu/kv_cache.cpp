#include "backends/cpu/kv_cache.h"

#include <algorithm>

#include "base/half.h"

namespace snug::cpu {
namespace {

Bytes key_bytes(const graph::Attention& attention) { return sizeof(std::uint16_t) * page_tokens * attention.key_size; }

Bytes head_bytes(const graph::Attention& attention) {
  return key_bytes(attention) + sizeof(std::uint16_t) * page_tokens * round_up(attention.value_size, panel_rows);
}

// An infinity would turn the tokens that are masked from it into NaN.
std::uint16_t to_finite_f16(float value) { return to_f16(std::clamp(value, -65504.0F, 65504.0F)); }

}  // namespace

Bytes layer_page_bytes(const graph::Attention& attention, gguf::Type /*type*/) {
  return round_up(head_bytes(attention) * attention.kv_heads, 4 * KiB);
}

KvLayout::KvLayout(const graph::Graph& model) : layer_offsets_(static_cast<std::size_t>(model.layers)) {
  for (const graph::Node& node : model.nodes) {
    if (const auto* attention = std::get_if<graph::Attention>(&node.operation)) {
      layer_offsets_[node.layer] = page_bytes_;
      page_bytes_ += head_bytes(*attention) * attention->kv_heads;
    }
  }
  page_bytes_ = round_up(page_bytes_, 4 * KiB);
}

HeadPlace KvLayout::place(int layer, const graph::Attention& attention, int kv_head) const {
  const Bytes keys = layer_offsets_[layer] + head_bytes(attention) * kv_head;
  return {keys, keys + key_bytes(attention)};
}

void KvCache::resize(int tokens, const KvLayout& layout, memory::Ledger& ledger) {
  const auto wanted = static_cast<std::size_t>(divide_up(tokens, page_tokens));
  while (pages_.size() < wanted) {
    buffers_.resize(pages_.size() + 1);
    buffers_.back() = ledger.allocate_touched(memory::Tag::kv, layout.page_bytes());
    pages_.push_back(buffers_.back().data());
  }
  pages_.resize(wanted);
  buffers_.resize(wanted);
}

void KvCache::store(HeadPlace place, int position, std::span<const float> key, std::span<const float> value) const {
  std::byte* page = pages_[position / page_tokens];
  const std::size_t token = position % page_tokens;
  auto* keys = reinterpret_cast<std::uint16_t*>(page + place.keys) + token / panel_rows * key.size() * panel_rows;
  for (std::size_t i = 0; i < key.size(); ++i) keys[i * panel_rows + token % panel_rows] = to_finite_f16(key[i]);
  auto* values = reinterpret_cast<std::uint16_t*>(page + place.values) + token * panel_rows;
  for (std::size_t i = 0; i < value.size(); ++i) {
    values[i / panel_rows * page_tokens * panel_rows + i % panel_rows] = to_finite_f16(value[i]);
  }
}

}  // namespace snug::cpu
