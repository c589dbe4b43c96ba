// Runs a graph's stages on the CPU, and owns the memory that this takes.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/footprint.h"
#include "backends/cpu/kv_cache.h"
#include "backends/cpu/thread_pool.h"
#include "backends/cpu/weights/pager.h"
#include "backends/cpu/weights/vector_weights.h"
#include "graph/batch.h"
#include "graph/graph.h"
#include "memory/ledger.h"

namespace snug::cpu {

struct BackendOptions {
  Shape shape;
  int sequences = 1;
  int context = 0;
  int ring_slots = 2;
};

class Backend {
 public:
  // Reads no matrix yet. All arguments but the options must outlive it.
  Backend(const graph::Graph& model, std::span<const os::InputFile> files, const BackendOptions& options,
          ThreadPool& pool, memory::Ledger& ledger);

  Pager& pager() { return pager_; }

  // Grows a sequence's cache, or rolls it back, to this many tokens. Growing may throw Failure::memory.
  void resize_cache(int sequence, int tokens) { caches_[sequence].resize(tokens, kv_, *ledger_); }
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
  ThreadPool* pool_;
  int context_;
  const Kernels* kernels_;
  Footprint footprint_;
  memory::Buffer scratch_;
  VectorWeights vectors_;
  Pager pager_;
  KvLayout kv_;
  std::vector<KvCache> caches_;
};

}  // namespace snug::cpu
