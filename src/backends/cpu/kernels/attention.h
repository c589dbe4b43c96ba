// Attention with an online softmax. Pages start at fixed positions and a masked token adds exactly 0, so a query's
// result does not depend on the others in its tile.
#pragma once

#include <limits>

#include "backends/cpu/kernels/cache_pages.h"

namespace snug::cpu {

template <class S>
class AttentionTiles {
 public:
  explicit AttentionTiles(const AttentionJob& job)
      : job_(job), stride_((job.value_size + panel_rows - 1) / panel_rows * panel_rows) {
    std::memset(mixed_, 0, sizeof(float) * job.count * stride_);
    std::memset(totals_, 0, sizeof totals_[0] * job.count);
    for (int query = 0; query < job.count; ++query) {
      const float* sink = job.queries[query].sink;
      peaks_[query] = sink != nullptr ? *sink / job.scale : lowest;
      totals_[query][0] = sink != nullptr ? 1 : 0;
    }
  }

  // Takes in one page for the queries [first, end), all of which see some of it.
  template <int bits>
  void add_page(int page, int first, int end) {
    const int start = page * page_tokens;
    const int seen = job_.queries[end - 1].position + 1 - start;
    const int count = end - first;
    const std::byte* own = job_.pages[job_.page_ids[page]];
    const std::byte* next = seen > page_tokens ? job_.pages[job_.page_ids[page + 1]] : own;
    const auto part_at = [&](std::size_t offset) {
      return CachePage<S, bits>{own + offset, next + offset, seen < page_tokens ? seen : page_tokens};
    };

    alignas(64) float scores[max_attention_queries][page_tokens];
    std::memset(scores, 0, sizeof scores[0] * count);
    score(part_at(job_.key_offset), job_.queries + first, count, scores[0]);
    const float* shares[max_attention_queries];
    for (int i = 0; i < count; ++i) follow_peak(first + i, scores[i], start);
    for (int i = 0; i < count; ++i) {
      weigh(first + i, scores[i]);
      shares[i] = scores[i];
    }
    mix(part_at(job_.value_offset), {shares, count, mixed_ + first * stride_, stride_});
  }

  void finish() {
    for (int query = 0; query < job_.count; ++query) {
      float total = 0;
      for (const float lane : totals_[query]) total += lane;
      const float inverse = 1 / total;
      for (int i = 0; i < job_.value_size; ++i) job_.queries[query].result[i] = mixed_[query * stride_ + i] * inverse;
    }
  }

 private:
  static constexpr float lowest = -std::numeric_limits<float>::infinity();

  static_assert(slab_numbers * page_tokens <= widened_numbers);

  template <int bits>
  void score(const CachePage<S, bits>& page, const Query* queries, int count, float* scores) const {
    const int size = job_.key_size;
    const int span = bits == 16 && !widens<S>(count) ? size : slab_numbers;
    for (int done = 0; done < size; done += span) {
      const float* inputs[max_attention_queries];
      for (int i = 0; i < count; ++i) inputs[i] = queries[i].vector + done;
      alignas(64) float scales[page_tokens];
      multiply_widening<S>(page.keys(done, size, scales), (page.tokens + panel_rows - 1) / panel_rows,
                           size - done < span ? size - done : span, {inputs, count, scores, page_tokens});
    }
  }

  template <int bits>
  void mix(const CachePage<S, bits>& page, FloatInputs shares) const {
    constexpr int slab_panels = slab_numbers / panel_rows;
    for (int done = 0; done < job_.value_size; done += slab_numbers, shares.sums += slab_numbers) {
      alignas(64) float scales[page_tokens];
      if (job_.value_offset != job_.key_offset) {
        multiply_widening<S>(page.values(done, scales), stride_ - done < slab_numbers ? 1 : slab_panels, page.tokens,
                             shares);
        continue;
      }
      // Values that lie where the keys do are the keys' first numbers, a whole number of slabs.
      const auto keys = page.keys(done, job_.key_size, scales);
      const auto read = [&](int token, int column) {
        constexpr int step = decltype(keys)::step;
        return keys.at(token / panel_rows, token % panel_rows / S::lanes, column / step * step, column % step);
      };
      alignas(64) float numbers[slab_numbers * page_tokens];
      turn_slab<S>(read, page.tokens, numbers);
      const FloatPanels<S, F32, false> turned{reinterpret_cast<const std::byte*>(numbers),
                                              sizeof numbers / slab_panels};
      multiply_panels<S>(turned, slab_panels, page.tokens, shares);
    }
  }

  // Caps and masks a page's scores, and makes all sums relative to the highest score so far.
  SNUG_INLINE void follow_peak(int query, float* scores, int start) {
    if (job_.cap != 0) {
      const float limit = job_.cap / job_.scale;
      for (int i = 0; i < page_tokens; i += S::lanes) {
        store<S>(scores + i, tanh<S>(load<S, Floats<S>>(scores + i) * (1 / limit)) * limit);
      }
    }
    for (int i = 0; i < job_.queries[query].first - start; ++i) scores[i] = lowest;
    for (int i = job_.queries[query].position + 1 - start; i < page_tokens; ++i) scores[i] = lowest;
    Floats<S> highest = repeat<S>(peaks_[query]);
    SNUG_UNROLL
    for (int i = 0; i < page_tokens; i += S::lanes) {
      const auto score = load<S, Floats<S>>(scores + i);
      highest = score > highest ? score : highest;
    }
    float peak = highest[0];
    for (int lane = 1; lane < S::lanes; ++lane) peak = highest[lane] > peak ? highest[lane] : peak;
    if (peak != peaks_[query]) {
      const float fade = exp<S>(repeat<S>((peaks_[query] - peak) * job_.scale))[0];
      for (float& lane : totals_[query]) lane *= fade;
      for (int i = 0; i < stride_; ++i) mixed_[query * stride_ + i] *= fade;
      peaks_[query] = peak;
    }
  }

  // Turns them into shares.
  SNUG_INLINE void weigh(int query, float* scores) {
    constexpr int together = 4;
    const float peak = peaks_[query];
    for (int first = 0; first < page_tokens; first += together * S::lanes) {
      Floats<S> shares[together];
      SNUG_UNROLL
      for (int i = 0; i < together; ++i)
        shares[i] = (load<S, Floats<S>>(scores + first + i * S::lanes) - peak) * job_.scale;
      exponentiate<S>(shares);
      SNUG_UNROLL
      for (int i = 0; i < together; ++i) {
        float* total = totals_[query] + i % S::parts * S::lanes;
        store<S>(scores + first + i * S::lanes, shares[i]);
        store<S>(total, load<S, Floats<S>>(total) + shares[i]);
      }
    }
  }

  const AttentionJob& job_;
  int stride_;
  alignas(64) float mixed_[max_attention_queries * max_value_size];
  alignas(64) float totals_[max_attention_queries][panel_rows];
  float peaks_[max_attention_queries];
};

template <class S>
void attend(const AttentionJob& job) {
  AttentionTiles<S> tiles(job);
  int first = 0;
  int end = 0;
  for (int page = job.queries[0].first / page_tokens; page <= job.queries[job.count - 1].position / page_tokens;
       ++page) {
    while (job.queries[first].position < page * page_tokens) ++first;
    while (end < job.count && job.queries[end].first < (page + 1) * page_tokens) ++end;
    if (job.type == gguf::Type::q8_0) {
      tiles.template add_page<8>(page, first, end);
    } else if (job.type == gguf::Type::q4_0) {
      tiles.template add_page<4>(page, first, end);
    } else {
      tiles.template add_page<16>(page, first, end);
    }
  }
  tiles.finish();
}

}  // namespace snug::cpu
