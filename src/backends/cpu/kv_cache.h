// A sequence's keys and values, in pages that come and go with its length.
#pragma once

#include <cstddef>
#include <vector>

#include "backends/cpu/kernels/kernels.h"
#include "graph/graph.h"
#include "memory/ledger.h"

namespace snug::cpu {

// Where one head's keys and values lie in a page.
struct HeadPlace {
  Bytes keys = 0;
  Bytes values = 0;
};

Bytes layer_page_bytes(const graph::Attention& attention, gguf::Type type);

// A page holds `page_tokens` tokens of every layer.
class KvLayout {
 public:
  explicit KvLayout(const graph::Graph& model);

  Bytes page_bytes() const { return page_bytes_; }
  HeadPlace place(int layer, const graph::Attention& attention, int kv_head) const;

 private:
  std::vector<Bytes> layer_offsets_;
  Bytes page_bytes_ = 0;
};

class KvCache {
 public:
  // Keeps what the first `tokens` tokens have stored. If it throws, the cache holds no less than it did.
  void resize(int tokens, const KvLayout& layout, memory::Ledger& ledger);

  int page_count() const { return static_cast<int>(pages_.size()); }
  std::byte* const* pages() const { return pages_.data(); }

  void store(HeadPlace place, int position, std::span<const float> key, std::span<const float> value) const;

 private:
  std::vector<memory::Buffer> buffers_;
  std::vector<std::byte*> pages_;
};

}  // namespace snug::cpu
