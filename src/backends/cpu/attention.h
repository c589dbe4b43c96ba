#pragma once

#include <span>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kv_cache.h"
#include "backends/cpu/thread_pool.h"
#include "graph/batch.h"
#include "graph/graph.h"

namespace snug::cpu {

// One layer's attention for a batch. The cache already has pages for its tokens.
struct AttentionStep {
  graph::Attention shape;
  int layer = 0;
  std::span<const graph::Run> runs;
  const float* queries = nullptr;
  const float* keys = nullptr;
  const float* values = nullptr;
  float* results = nullptr;
};

void attend(ThreadPool& pool, const Kernels& kernels, const AttentionStep& step, const KvCache& cache,
            const backends::PageTable& pages);

}  // namespace snug::cpu
