#include "backends/cpu/attention.h"

#include <algorithm>
#include <array>

namespace snug::cpu {
namespace {

static_assert(graph::max_head_size <= max_value_size);

int row_count(const AttentionStep& step) { return step.runs.back().first_row + step.runs.back().rows; }

void store(ThreadPool& pool, const AttentionStep& step, const KvCache& cache, const backends::PageTable& pages) {
  const graph::Attention& shape = step.shape;
  // By head, since neighbouring tokens' keys share cache lines.
  pool.for_each(shape.kv_heads, divide_up(32, row_count(step)), [&](int kv_head) {
    const KvCache::Head place = cache.head(step.layer, kv_head);
    for (const graph::Run& run : step.runs) {
      for (int i = 0; i < run.rows; ++i) {
        const std::ptrdiff_t head = static_cast<std::ptrdiff_t>(run.first_row + i) * shape.kv_heads + kv_head;
        place.store(pages.cell(run.sequence, run.first_position + i), step.keys + head * shape.key_size,
                    step.values + head * shape.value_size);
      }
    }
  });
}

}  // namespace

void attend(ThreadPool& pool, const Kernels& kernels, const AttentionStep& step, const KvCache& cache,
            const backends::PageTable& pages) {
  store(pool, step, cache, pages);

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
      const auto head =
          static_cast<std::ptrdiff_t>(run->first_row + token) * shape.heads + kv_head * group + (first + i) % group;
      queries[i] = {step.queries + head * shape.key_size, step.results + head * shape.value_size,
                    run->first_position + token};
    }
    const KvCache::Head place = cache.head(step.layer, kv_head);
    kernels.attend({.queries = queries.data(),
                    .count = count,
                    .type = place.keys.type,
                    .page_ids = pages.pages(run->sequence).data(),
                    .pages = place.pages,
                    .key_offset = place.key_offset,
                    .value_offset = place.value_offset,
                    .key_size = shape.key_size,
                    .value_size = shape.value_size,
                    .scale = shape.scale});
  });
}

}  // namespace snug::cpu
