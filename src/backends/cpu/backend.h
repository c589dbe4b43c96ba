// Runs a graph's stages on the CPU, and owns the memory that this takes.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/footprint.h"
#include "backends/cpu/thread_pool.h"
#include "graph/batch.h"
#include "graph/graph.h"
#include "memory/ledger.h"

namespace snug::cpu {

struct BackendOptions {
  graph::BatchLimits limits;
  int sequences = 1;
  int context = 0;
  int threads = 1;
  Layout layout = Layout::panels;
};

class Backend {
 public:
  // Loads the weights. `model` and `ledger` must outlive it.
  Backend(const graph::Graph& model, std::span<const os::InputFile> files, const BackendOptions& options,
          memory::Ledger& ledger, const Progress& progress);

  // Grows a sequence's cache, or rolls it back, to this many tokens. Growing may throw Failure::memory.
  void resize_cache(int sequence, int tokens) { caches_[sequence].resize(tokens, footprint_.kv, *ledger_); }
  int cache_pages(int sequence) const { return caches_[sequence].page_count(); }

  // A pass runs all stages in order, on one batch whose tokens the caches have room for. It allocates nothing.
  void run(const graph::Stage& stage, const graph::Batch& batch);

  // Of the last pass's `output`th output row.
  std::span<const float> logits(int output) const { return row_of(model_->logits, output); }

 private:
  class Step;

  std::span<float> row_of(graph::ValueId id, int row) const;

  const graph::Graph* model_;
  memory::Ledger* ledger_;
  int context_;
  const Kernels* kernels_;
  Footprint footprint_;
  memory::Buffer scratch_;
  memory::Buffer weights_;
  std::vector<KvCache> caches_;
  ThreadPool pool_;
};

}  // namespace snug::cpu
