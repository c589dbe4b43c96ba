// The keys and values of the layers that run on the host, in pages that come and go with the sequences' lengths.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "backends/accelerator.h"
#include "backends/cpu/kv_format.h"
#include "backends/cpu/thread_pool.h"
#include "graph/graph.h"
#include "memory/ledger.h"

namespace snug::cpu {

Bytes layer_page_bytes(const graph::Attention& attention, gguf::Type type);
Bytes unpacked_page_bytes(const graph::Attention& attention);  // as a KvPage

// Pages go by the ids of a PageTable. A function that throws Failure::memory has changed nothing.
class KvCache {
 public:
  // Where one head's keys and values lie.
  struct Head {
    std::byte* const* pages = nullptr;  // by id
    KvFormat keys;
    KvFormat values;
    Bytes key_offset = 0;  // within a page
    Bytes value_offset = 0;

    void store(int cell, const float* key, const float* value) const;
  };

  // It starts with no page, and with the layers of the marked stages, which stay for good.
  KvCache(const graph::Graph& model, const std::vector<bool>& stages, gguf::Type type, memory::Ledger& ledger);

  void add_pages(std::span<const int> ids, backends::Pool pool = backends::Pool::full);
  void drop_pages(std::span<const int> ids, backends::Pool pool = backends::Pool::full);
  void lower_page(backends::Pages::Move move, backends::Pool pool);  // copies nothing

  // Drops the pages that the table does not use, and then adds those that it does. A failure may leave some added.
  void follow(const backends::PageTable& table);

  // A layer that comes later gets all the pages that its pool has, zeroed.
  void add_layer(int layer);
  void drop_layer(int layer) { banks_[own_bank(layer)] = {}; }

  // Valid until pages or layers come or go.
  Head head(int layer, int kv_head) const;

  // Room for one of the layer's pages, at the start of `buffer`.
  backends::KvPage page_in(std::span<std::byte> buffer, int layer) const;
  void read_page(int layer, int page, backends::KvPage into) const;
  void write_page(int layer, int page, backends::KvPage from);

  // As HostData::copy_pages.
  void copy_pages(ThreadPool& pool, int layer, KvPart part, std::span<const int> ids, std::byte* to) const;

 private:
  // Layers that come and go together, and so share a buffer for each page.
  struct Bank {
    backends::Pool pool = backends::Pool::full;
    Bytes page_bytes = 0;
    std::vector<memory::Buffer> buffers;  // by id
    std::vector<std::byte*> pages;        // their starts
  };

  struct Layer {
    graph::Attention shape;
    int bank = 0;
    Bytes offset = 0;
  };

  static int own_bank(int layer) { return static_cast<int>(backends::pools.size()) + layer; }
  std::vector<bool>& held(backends::Pool pool) { return held_[static_cast<std::size_t>(pool)]; }
  void add_page(Bank& bank, int id);

  gguf::Type type_;
  memory::Ledger* ledger_;
  std::vector<Layer> layers_;
  std::vector<Bank> banks_;  // of each pool's layers that stay, and then one for each layer
  std::array<std::vector<bool>, backends::pools.size()> held_;  // by pool and id
};

}  // namespace snug::cpu
