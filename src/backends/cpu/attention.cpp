#include "backends/cpu/attention.h"

#include <algorithm>
#include <array>
#include <numeric>

namespace snug::cpu {
namespace {

static_assert(graph::max_head_size <= max_value_size);

int row_count(const AttentionStep& step) { return step.runs.back().first_row + step.runs.back().rows; }

// The sequences' pages in the layer's cache.
struct CachedPages {
  const KvCache& cache;
  const backends::Pages& table;
  int layer;

  KvCache::Head head(int kv_head) const { return cache.head(layer, kv_head); }
  const int* ids(const graph::Run& run) const { return table.pages(run.sequence).data(); }
};

// Pages that last for one node. Each run starts one, so that its sums are those that it would have alone.
// They are not cleared: the kernel takes nothing from the cells past a run's end.
class PassingPages {
 public:
  PassingPages(const AttentionStep& step, std::byte* work)
      : runs_(step.runs),
        keys_{gguf::Type::f16, KvPart::keys, step.shape.key_size},
        values_{gguf::Type::f16, KvPart::values, step.shape.value_size} {
    const int count = most_pages(row_count(step), static_cast<int>(runs_.size()));
    const Bytes page_bytes = layer_page_bytes(step.shape, gguf::Type::f16);
    starts_ = reinterpret_cast<std::byte**>(work + page_bytes * count);
    ids_ = reinterpret_cast<int*>(starts_ + count);
    for (int page = 0; page < count; ++page) starts_[page] = work + page_bytes * page;
    std::iota(ids_, ids_ + count, 0);
  }

  static Bytes bytes(const graph::Attention& shape, int rows, int runs) {
    return (layer_page_bytes(shape, gguf::Type::f16) + sizeof(std::byte*) + sizeof(int)) * most_pages(rows, runs);
  }

  KvCache::Head head(int kv_head) const {
    const Bytes start = (keys_.bytes() + values_.bytes()) * kv_head;
    return {starts_, keys_, values_, start, start + keys_.bytes()};
  }

  const int* ids(const graph::Run& run) const {
    return ids_ + most_pages(run.first_row, static_cast<int>(&run - runs_.data()));
  }

 private:
  static int most_pages(int rows, int runs) { return rows / page_tokens + runs; }

  std::span<const graph::Run> runs_;
  KvFormat keys_;
  KvFormat values_;
  std::byte** starts_;
  int* ids_;
};

template <class Pages>
void store(ThreadPool& pool, const AttentionStep& step, const Pages& pages) {
  const graph::Attention& shape = step.shape;
  // By head, since neighbouring tokens' keys share cache lines.
  pool.for_each(shape.kv_heads, divide_up(32, row_count(step)), [&](int kv_head) {
    const KvCache::Head place = pages.head(kv_head);
    for (const graph::Run& run : step.runs) {
      const int* ids = pages.ids(run);
      for (int i = 0; i < run.rows; ++i) {
        const std::ptrdiff_t head = static_cast<std::ptrdiff_t>(run.first_row + i) * shape.kv_heads + kv_head;
        const int position = run.first_position + i;
        place.store(ids[position / page_tokens] * page_tokens + position % page_tokens,
                    step.keys + head * shape.key_size, step.values + head * shape.value_size);
      }
    }
  });
}

template <class Pages>
void store_and_attend(ThreadPool& pool, const Kernels& kernels, const AttentionStep& step, const Pages& pages) {
  store(pool, step, pages);

  // A job reads the cache once for all its queries: a group's heads, for several tokens. It takes fewer when that would
  // leave threads without work.
  const graph::Attention& shape = step.shape;
  const int group = shape.heads / shape.kv_heads;
  int job_queries = max_attention_queries;
  while (job_queries > 1 && row_count(step) * shape.heads < job_queries * pool.size()) job_queries /= 2;
  const auto jobs_of = [&](const graph::Run& run) { return divide_up(run.rows * group, job_queries); };
  int jobs_per_head = 0;
  for (const graph::Run& run : step.runs) jobs_per_head += jobs_of(run);

  pool.for_each(jobs_per_head * shape.kv_heads, 1, [&](int item) {
    const int kv_head = item / jobs_per_head;
    int job = item % jobs_per_head;
    const graph::Run* run = step.runs.data();
    for (; job >= jobs_of(*run); ++run) job -= jobs_of(*run);

    std::array<Query, max_attention_queries> queries;
    const int first = job * job_queries;
    const int count = std::min(job_queries, run->rows * group - first);
    for (int i = 0; i < count; ++i) {
      const int token = (first + i) / group;
      const int position = run->first_position + token;
      const int last_seen = step.sights.empty() ? position : step.sights[run->first_row + token].last_seen;
      const int own_head = kv_head * group + (first + i) % group;
      const auto head = static_cast<std::ptrdiff_t>(run->first_row + token) * shape.heads + own_head;
      queries[i] = {step.queries + head * shape.key_size, step.results + head * shape.value_size,
                    shape.causal ? last_seen : run->first_position + run->rows - 1,
                    shape.window > 0 ? std::max(position + 1 - shape.window, 0) : 0,
                    step.sinks.empty() ? nullptr : &step.sinks[own_head]};
    }
    const KvCache::Head place = pages.head(kv_head);
    kernels.attend({.queries = queries.data(),
                    .count = count,
                    .type = place.keys.type,
                    .page_ids = pages.ids(*run),
                    .pages = place.pages,
                    .key_offset = place.key_offset,
                    .value_offset = place.value_offset,
                    .key_size = shape.key_size,
                    .value_size = shape.value_size,
                    .scale = shape.scale,
                    .cap = shape.cap});
  });
}

}  // namespace

void attend(ThreadPool& pool, const Kernels& kernels, const AttentionStep& step, const KvCache& cache,
            const backends::PageTable& pages) {
  store_and_attend(pool, kernels, step,
                   CachedPages{cache, pages.of(backends::pool_for(step.shape.window)), step.layer});
}

void store_in_cache(ThreadPool& pool, const AttentionStep& step, const KvCache& cache,
                    const backends::PageTable& pages) {
  store(pool, step, CachedPages{cache, pages.of(backends::pool_for(step.shape.window)), step.layer});
}

void attend_within_runs(ThreadPool& pool, const Kernels& kernels, const AttentionStep& step, std::byte* work) {
  SNUG_ASSERT(std::ranges::all_of(step.runs, [](const graph::Run& run) { return run.first_position == 0; }));
  store_and_attend(pool, kernels, step, PassingPages(step, work));
}

Bytes attention_work_bytes(const graph::Attention& shape, graph::BatchLimits limits) {
  return shape.causal ? 0 : PassingPages::bytes(shape, limits.tokens, limits.runs > 0 ? limits.runs : limits.outputs);
}

}  // namespace snug::cpu
