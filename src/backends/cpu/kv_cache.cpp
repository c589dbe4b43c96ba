#include "backends/cpu/kv_cache.h"

#include <algorithm>

#include "backends/cpu/kernels/kernels.h"
#include "graph/attention.h"

namespace snug::cpu {
namespace {

KvFormat key_format(const graph::Attention& shape, gguf::Type type) { return {type, KvPart::keys, shape.key_size}; }

KvFormat value_format(const graph::Attention& shape, gguf::Type type) {
  return {type, KvPart::values, shape.latent ? 0 : shape.value_size};
}

Bytes head_bytes(const graph::Attention& shape, gguf::Type type) {
  return key_format(shape, type).bytes() + value_format(shape, type).bytes();
}

}  // namespace

Bytes layer_page_bytes(const graph::Attention& attention, gguf::Type type) {
  return round_up(head_bytes(attention, type) * attention.kv_heads, 4 * KiB);
}

Bytes unpacked_page_bytes(const graph::Attention& attention) {
  return sizeof(float) * page_tokens * attention.kv_heads *
         (attention.key_size + (attention.latent ? 0 : attention.value_size));
}

void KvCache::Head::store(int cell, const float* key, const float* value) const {
  std::byte* page = pages[cell / page_tokens];
  keys.store(page + key_offset, cell % page_tokens, key);
  values.store(page + value_offset, cell % page_tokens, value);
}

KvCache::KvCache(const graph::Graph& model, const std::vector<bool>& stages, gguf::Type type, memory::Ledger& ledger)
    : type_(type), ledger_(&ledger), layers_(static_cast<std::size_t>(model.layers)), banks_(own_bank(model.layers)) {
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    const graph::Attention* attention = graph::attention_of(model, model.stages[stage]);
    if (attention == nullptr) continue;
    const int layer = model.stages[stage].layer;
    const backends::Pool pool = backends::pool_for(attention->window);
    const int bank = stages[stage] ? static_cast<int>(pool) : own_bank(layer);
    banks_[bank].pool = pool;
    layers_[layer] = {*attention, bank, banks_[bank].page_bytes};
    if (stages[stage]) banks_[bank].page_bytes += layer_page_bytes(*attention, type);
  }
}

void KvCache::add_page(Bank& bank, int id) {
  bank.buffers.resize(held(bank.pool).size());
  bank.pages.resize(held(bank.pool).size());
  bank.buffers[id] = ledger_->allocate_touched(memory::Tag::kv, bank.page_bytes);
  bank.pages[id] = bank.buffers[id].data();
}

void KvCache::add_pages(std::span<const int> ids, backends::Pool pool) {
  for (const int id : ids) held(pool).resize(std::max<std::size_t>(held(pool).size(), id + 1));
  try {
    for (const int id : ids) {
      held(pool)[id] = true;
      for (Bank& bank : banks_) {
        if (bank.pool == pool && bank.page_bytes > 0) add_page(bank, id);
      }
    }
  } catch (...) {
    drop_pages(ids, pool);
    throw;
  }
}

void KvCache::drop_pages(std::span<const int> ids, backends::Pool pool) {
  for (const int id : ids) {
    held(pool)[id] = false;
    for (Bank& bank : banks_) {
      if (bank.pool != pool || id >= std::ssize(bank.pages)) continue;
      bank.buffers[id] = {};
      bank.pages[id] = nullptr;
    }
  }
}

void KvCache::follow(const backends::PageTable& table) {
  for (const backends::Pool pool : backends::pools) {
    for (int id = 0; id < std::ssize(held(pool)); ++id) {
      if (held(pool)[id] && !table.of(pool).in_use(id)) drop_pages({&id, 1}, pool);
    }
  }
  for (const backends::Pool pool : backends::pools) {
    held(pool).resize(table.of(pool).end());
    for (int id = 0; id < std::ssize(held(pool)); ++id) {
      if (!held(pool)[id] && table.of(pool).in_use(id)) add_pages({&id, 1}, pool);
    }
  }
}

void KvCache::lower_page(backends::Pages::Move move, backends::Pool pool) {
  std::vector<bool>::swap(held(pool)[move.from], held(pool)[move.to]);
  for (Bank& bank : banks_) {
    if (bank.pool != pool || bank.page_bytes == 0) continue;
    std::swap(bank.buffers[move.from], bank.buffers[move.to]);
    std::swap(bank.pages[move.from], bank.pages[move.to]);
  }
}

void KvCache::add_layer(int layer) {
  const graph::Attention& shape = layers_[layer].shape;
  Bank bank{.pool = backends::pool_for(shape.window), .page_bytes = layer_page_bytes(shape, type_)};
  for (int id = 0; id < std::ssize(held(bank.pool)); ++id) {
    if (held(bank.pool)[id]) add_page(bank, id);
  }
  banks_[own_bank(layer)] = std::move(bank);
}

KvCache::Head KvCache::head(int layer, int kv_head) const {
  const auto& [shape, bank, offset] = layers_[layer];
  const KvFormat keys = key_format(shape, type_);
  const Bytes start = offset + head_bytes(shape, type_) * kv_head;
  return {banks_[bank].pages.data(), keys, value_format(shape, type_), start,
          shape.latent ? start : start + keys.bytes()};
}

backends::KvPage KvCache::page_in(std::span<std::byte> buffer, int layer) const {
  const graph::Attention& shape = layers_[layer].shape;
  const std::size_t heads = std::size_t{page_tokens} * shape.kv_heads;
  SNUG_ASSERT(buffer.size() >= unpacked_page_bytes(shape));
  auto* numbers = reinterpret_cast<float*>(buffer.data());
  return {{numbers, heads * shape.key_size},
          {numbers + heads * shape.key_size, heads * value_format(shape, type_).size}};
}

void KvCache::read_page(int layer, int page, backends::KvPage into) const {
  const int kv_heads = layers_[layer].shape.kv_heads;
  for (int kv_head = 0; kv_head < kv_heads; ++kv_head) {
    const auto [pages, keys, values, key_offset, value_offset] = head(layer, kv_head);
    for (int token = 0; token < page_tokens; ++token) {
      const int row = token * kv_heads + kv_head;
      keys.load(pages[page] + key_offset, token, &into.keys[row * keys.size]);
      values.load(pages[page] + value_offset, token, into.values.data() + row * values.size);
    }
  }
}

void KvCache::write_page(int layer, int page, backends::KvPage from) {
  const int kv_heads = layers_[layer].shape.kv_heads;
  for (int kv_head = 0; kv_head < kv_heads; ++kv_head) {
    const Head to = head(layer, kv_head);
    for (int token = 0; token < page_tokens; ++token) {
      const int row = token * kv_heads + kv_head;
      to.store(page * page_tokens + token, &from.keys[row * to.keys.size], from.values.data() + row * to.values.size);
    }
  }
}

void KvCache::copy_pages(ThreadPool& pool, int layer, KvPart part, std::span<const int> ids, std::byte* to) const {
  const int kv_heads = layers_[layer].shape.kv_heads;
  pool.for_each(static_cast<int>(ids.size()) * kv_heads, 1, [&](int item) {
    const int index = item / kv_heads;
    const int kv_head = item % kv_heads;
    const Head from = head(layer, kv_head);
    const KvFormat& format = part == KvPart::keys ? from.keys : from.values;
    const std::byte* start = from.pages[ids[index]] + (part == KvPart::keys ? from.key_offset : from.value_offset);
    const Bytes row_bytes = gguf::byte_size(type_, format.size);
    for (int token = 0; token < page_tokens; ++token) {
      format.copy_row(start, token, to + row_bytes * ((index * page_tokens + token) * kv_heads + kv_head));
    }
  });
}

}  // namespace snug::cpu
