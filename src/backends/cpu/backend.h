// Runs a graph's stages on the CPU, and owns the memory that this takes.
#pragma once

#include <span>
#include <vector>

#include "backends/accelerator.h"
#include "backends/cpu/footprint.h"
#include "backends/cpu/kv_cache.h"
#include "backends/cpu/state_cache.h"
#include "backends/cpu/thread_pool.h"
#include "backends/cpu/weights/pager.h"
#include "backends/cpu/weights/vector_weights.h"
#include "graph/batch.h"
#include "graph/graph.h"
#include "memory/ledger.h"

namespace snug::cpu {

struct BackendOptions {
  Shape shape;
  std::vector<bool> stages;  // whether each starts on the host; the layers of those stay there
  int context = 0;
  int ring_slots = 2;
};

class Backend final : public backends::HostData {
 public:
  // Reads no matrix yet. All arguments but the options must outlive it.
  Backend(const graph::Graph& model, std::span<const os::InputFile> files, const BackendOptions& options,
          ThreadPool& pool, memory::Ledger& ledger);

  Pager& pager() { return pager_; }
  KvCache& kv() { return kv_; }
  StateCache& states() { return states_; }
  const StateCache& states() const { return states_; }

  // Free for any use between passes, at the cost of the logits.
  std::span<std::byte> scratch() const { return scratch_.bytes(); }

  // A pass runs nodes in order, on one batch whose tokens the cache has pages for. It allocates nothing.
  void run(std::size_t node, const graph::Batch& batch, const backends::PageTable& pages);

  // Of the last pass's `output`th output row.
  std::span<const float> logits(int output) const { return row_of(model_->logits, output); }
  std::span<const float> pooled(int row) const { return row_of(model_->pooled, row); }

  float* rows_of(graph::ValueId value) const override { return row_of(value, 0).data(); }
  void copy_rows(graph::WeightId matrix, std::span<const int> experts, int first_row, int rows,
                 std::byte* to) override {
    pager_.copy_rows(matrix, experts, first_row, rows, to);
  }
  std::span<const float> vector(graph::WeightId weight) const override { return vectors_[weight]; }
  void copy_pages(int layer, KvPart part, std::span<const int> pages, std::byte* to) const override {
    kv_.copy_pages(*pool_, layer, part, pages, to);
  }
  void store_in_cache(const graph::Node& attention, const graph::Batch& batch,
                      const backends::PageTable& pages) override;

 private:
  class Step;

  std::span<float> row_of(graph::ValueId id, int row) const;

  const graph::Graph* model_;
  ThreadPool* pool_;
  int context_;
  const Kernels* kernels_;
  Footprint footprint_;
  memory::Buffer scratch_;
  VectorWeights vectors_;
  Pager pager_;
  KvCache kv_;
  StateCache states_;
};

}  // namespace snug::cpu
