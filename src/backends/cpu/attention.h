#pragma once

#include <span>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kv_cache.h"
#include "backends/cpu/thread_pool.h"
#include "graph/batch.h"
#include "graph/graph.h"

namespace snug::cpu {

// One layer's attention for a batch.
struct AttentionStep {
  graph::Attention shape;
  int layer = 0;
  std::span<const graph::Run> runs;
  const float* queries = nullptr;
  const float* keys = nullptr;
  const float* values = nullptr;
  float* results = nullptr;
  std::span<const float> sinks;  // if the layer has any
  std::span<const graph::Sight> sights;
};

// Causal. The cache already has pages for the batch's tokens.
void attend(ThreadPool& pool, const Kernels& kernels, const AttentionStep& step, const KvCache& cache,
            const backends::PageTable& pages);

// Only the first part of that, for a layer that attends elsewhere.
void store_in_cache(ThreadPool& pool, const AttentionStep& step, const KvCache& cache,
                    const backends::PageTable& pages);

// Not causal. The keys and values are laid out in `work`, which has `attention_work_bytes`.
void attend_within_runs(ThreadPool& pool, const Kernels& kernels, const AttentionStep& step, std::byte* work);

// Unless the limits say how many runs there are, for batches that have an output for each.
Bytes attention_work_bytes(const graph::Attention& shape, graph::BatchLimits limits);

}  // namespace snug::cpu
