#include "backends/gpu/ggml/layer_cache.h"

#include <algorithm>
#include <vector>

#include "gguf/quantize.h"

namespace snug::gpu {

CacheTensors make_cache_tensors(const Tensors& tensors, const graph::Attention& attention, gguf::Type type,
                                int capacity, std::span<const Place> places) {
  ggml_tensor* keys = tensors.make(to_ggml(type), {attention.kv_heads * attention.key_size, capacity, 1}, places[0]);
  if (attention.latent) return {keys, keys};
  return {keys, tensors.make(to_ggml(type), {attention.kv_heads * attention.value_size, capacity, 1}, places[1])};
}

LayerCache::LayerCache(Device& device, const graph::Attention& attention, const Footprint& footprint, std::size_t stage,
                       int capacity, memory::Ledger& ledger)
    : type_(footprint.shape().kv_type),
      capacity_(footprint.cache_cells(stage, capacity)),
      parts_(attention.latent ? 1 : 2),
      reservation_(ledger.reserve(memory::Tag::kv, footprint.kv_bytes(stage, capacity))) {
  const std::array<Bytes, 2> sizes = footprint.kv_tensor_bytes(stage, capacity);
  pieces_ = device.allocate_pieces(std::span(sizes).first(parts_), footprint.traits().max_allocation,
                                   GGML_BACKEND_BUFFER_USAGE_ANY);
  if (pieces_.places.size() < parts_) device.fail_refused(sizes.at(pieces_.places.size()));
  tensors_ = make_cache_tensors(descriptions_, attention, type_, capacity_, pieces_.places);
  clear();
}

void LayerCache::clear() {
  for (const auto& buffer : pieces_.buffers) buffer->fill(0);
}

void LayerCache::copy_from(const LayerCache& other) {
  const Tensors both(2 * tensors_.size());
  for (std::size_t i = 0; i < parts_; ++i) {
    const Dimensions size = {static_cast<std::int64_t>(tensors_[i]->nb[1]) * std::min(capacity_, other.capacity_), 1,
                             1};
    ggml().backend_tensor_copy(both.make(GGML_TYPE_I8, size, other.pieces_.places[i]),
                               both.make(GGML_TYPE_I8, size, pieces_.places[i]));
  }
}

void LayerCache::read_page(int page, backends::KvPage into) const {
  const std::array numbers = {into.keys, into.values};
  for (std::size_t i = 0; i < parts_; ++i) {
    std::vector<std::byte> bytes(tensors_[i]->nb[1] * backends::page_tokens);
    ggml().backend_tensor_get(tensors_[i], bytes.data(), bytes.size() * page, bytes.size());
    gguf::dequantize(type_, bytes.data(), numbers[i].first(tensors_[i]->ne[0] * backends::page_tokens));
  }
}

void LayerCache::write_page(int page, backends::KvPage from) {
  const std::array numbers = {from.keys, from.values};
  for (std::size_t i = 0; i < parts_; ++i) {
    std::vector<std::byte> bytes(tensors_[i]->nb[1] * backends::page_tokens);
    gguf::quantize(type_, numbers[i].first(tensors_[i]->ne[0] * backends::page_tokens), bytes.data());
    ggml().backend_tensor_set(tensors_[i], bytes.data(), bytes.size() * page, bytes.size());
  }
}

}  // namespace snug::gpu
