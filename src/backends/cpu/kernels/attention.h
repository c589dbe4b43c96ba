// Attention with an online softmax. Pages start at fixed positions and a masked token adds exactly 0, so a query's
// result does not depend on the others in its tile.
#pragma once

#include <limits>
#include <utility>

#include "backends/cpu/kernels/float_matmul.h"

namespace snug::cpu {

// Writes a slab's numbers as F32 panels, and returns the next slab.
template <class S, int bits, bool token_is_row>
const std::byte* unpack_slab(const std::byte* slab, float* numbers) {
  constexpr int word_codes = 32 / bits;
  alignas(64) float scales[page_tokens];
  for (int i = 0; i < page_tokens; i += S::lanes) store<S>(scales + i, S::load_f16(slab + 2 * i));
  const std::byte* words = slab + slab_scale_bytes;
  for (int column = 0; column < slab_columns; column += word_codes, words += 4 * panel_rows) {
    prefetch<S, 4 * panel_rows>(words + prefetch_distance);
    const float* own_scales = scales + (token_is_row ? column / slab_numbers * panel_rows : column % page_tokens);
    SNUG_UNROLL
    for (int row = 0; row < panel_rows; row += S::lanes) {
      const auto word = load<S, Words<S>>(words + 4 * row);
      SNUG_UNROLL
      for (int i = 0; i < word_codes; ++i) {
        const Ints<S> code = reinterpret_cast<Ints<S>>(word << (32 - bits * (i + 1))) >> (32 - bits);
        const Floats<S> scale = token_is_row ? load<S, Floats<S>>(own_scales + row) : repeat<S>(own_scales[i]);
        store<S>(numbers + (column + i) * panel_rows + row, __builtin_convertvector(code, Floats<S>) * scale);
      }
    }
  }
  return words;
}

template <class S, int first, std::size_t... lane>
SNUG_INLINE Floats<S> zip(Floats<S> a, Floats<S> b, std::index_sequence<lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (first + lane / 2 + lane % 2 * S::lanes)...);
}

// Writes a slab of keys as F32 panels of values, for the first `tokens` at least. `read(token, index)` gives that
// number of the keys from that token on.
template <class S, class Read>
SNUG_INLINE void turn_slab(const Read& read, int tokens, float* numbers) {
  constexpr auto lanes = std::make_index_sequence<S::lanes>();
  for (int token = 0; token < tokens; token += S::lanes) {
    for (int index = 0; index < slab_numbers; index += S::lanes) {
      Floats<S> square[S::lanes];
      SNUG_UNROLL
      for (int i = 0; i < S::lanes; ++i) square[i] = read(token, index + i);
      SNUG_UNROLL
      for (int round = 1; round < S::lanes; round *= 2) {
        Floats<S> mixed[S::lanes];
        SNUG_UNROLL
        for (int i = 0; i < S::lanes / 2; ++i) {
          mixed[2 * i] = zip<S, 0>(square[i], square[i + S::lanes / 2], lanes);
          mixed[2 * i + 1] = zip<S, S::lanes / 2>(square[i], square[i + S::lanes / 2], lanes);
        }
        SNUG_UNROLL
        for (int i = 0; i < S::lanes; ++i) square[i] = mixed[i];
      }
      float* first = numbers + (index / panel_rows * page_tokens + token) * panel_rows + index % panel_rows;
      SNUG_UNROLL
      for (int i = 0; i < S::lanes; ++i) store<S>(first + i * panel_rows, square[i]);
    }
  }
}

// Values that lie where the keys do are the keys' first numbers, a whole number of slabs.
template <class S>
bool is_latent(const AttentionJob& job) {
  return job.value_offset == job.key_offset;
}

template <class S>
class AttentionTiles {
 public:
  explicit AttentionTiles(const AttentionJob& job)
      : job_(job), value_panels_((job.value_size + panel_rows - 1) / panel_rows), stride_(value_panels_ * panel_rows) {
    std::memset(mixed_, 0, sizeof(float) * job.count * stride_);
    std::memset(totals_, 0, sizeof totals_[0] * job.count);
    for (int query = 0; query < job.count; ++query) {
      const float* sink = job.queries[query].sink;
      peaks_[query] = sink != nullptr ? *sink / job.scale : lowest;
      totals_[query][0] = sink != nullptr ? 1 : 0;
    }
  }

  // Takes in one page for the queries from `first` on, all of which see some of it.
  template <int count>
  void add_page(int page, int first) {
    const int start = page * page_tokens;
    const int seen = job_.queries[first + count - 1].position + 1 - start;
    const int tokens = seen < page_tokens ? seen : page_tokens;

    alignas(64) float scores[count][page_tokens] = {};
    const float* queries[count];
    const float* shares[count];
    for (int i = 0; i < count; ++i) {
      queries[i] = job_.queries[first + i].vector;
      shares[i] = scores[i];
    }
    const std::byte* keys = job_.pages[job_.page_ids[page]] + job_.key_offset;
    multiply<F16, count>({keys, half_panel_bytes(job_.key_size), job_.key_size}, (tokens + panel_rows - 1) / panel_rows,
                         queries, scores[0], page_tokens);
    for (int i = 0; i < count; ++i) weigh(first + i, scores[i], start);
    const std::byte* values = job_.pages[job_.page_ids[page]] + job_.value_offset;
    multiply<F16, count>({values, half_panel_bytes(page_tokens), tokens}, value_panels_, shares,
                         mixed_ + first * stride_, stride_);
  }

  // The same for the queries [first, end), so that each slab is unpacked once. Only latent pages come here as F16.
  template <int bits>
  void add_slabs(int page, int first, int end) {
    const int start = page * page_tokens;
    const int seen = job_.queries[end - 1].position + 1 - start;
    const int tokens = seen < page_tokens ? seen : page_tokens;
    const int count = end - first;
    const Query* queries = job_.queries + first;

    alignas(64) float numbers[slab_columns * panel_rows];
    alignas(64) float scores[max_attention_queries][page_tokens];
    std::memset(scores, 0, sizeof scores[0] * count);
    const auto* panels = reinterpret_cast<const std::byte*>(numbers);
    const float* inputs[max_attention_queries];

    const int key_panels = (tokens + panel_rows - 1) / panel_rows;
    const std::byte* slab = job_.pages[job_.page_ids[page]] + job_.key_offset;
    if constexpr (bits == 16) {
      for (int i = 0; i < count; ++i) inputs[i] = queries[i].vector;
      multiply_all<F16>({slab, half_panel_bytes(job_.key_size), job_.key_size}, key_panels, inputs, count, scores[0],
                        page_tokens);
    } else {
      for (int done = 0; done < job_.key_size; done += slab_numbers) {
        slab = unpack_slab<S, bits, true>(slab, numbers);
        for (int i = 0; i < count; ++i) inputs[i] = queries[i].vector + done;
        multiply_all<F32>({panels, 2 * half_panel_bytes(slab_numbers), slab_numbers}, key_panels, inputs, count,
                          scores[0], page_tokens);
      }
    }
    for (int i = 0; i < count; ++i) {
      weigh(first + i, scores[i], start);
      inputs[i] = scores[i];
    }
    slab = job_.pages[job_.page_ids[page]] + job_.value_offset;
    for (int done = 0; done < job_.value_size; done += slab_numbers) {
      slab = unpack_values<bits>(slab, tokens, numbers);
      multiply_all<F32>({panels, 2 * half_panel_bytes(page_tokens), tokens}, slab_numbers / panel_rows, inputs, count,
                        mixed_ + first * stride_ + done, stride_);
    }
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

  static std::size_t half_panel_bytes(int columns) { return std::size_t{2} * panel_rows * columns; }

  // Few queries take several panels at once, so that there are enough chains of sums to keep the processor busy.
  template <class Type, int count>
  SNUG_INLINE static void multiply(FloatPanels weights, int panels, const float* const* inputs, float* sums,
                                   int stride) {
    constexpr int widest = S::tile / count < 4 ? S::tile / count : 4;
    for_tiles<widest>(0, panels, [&]<int width>(int panel) {
      const FloatPanels some{weights.first + panel * weights.stride, weights.stride, weights.columns};
      constexpr bool in_cache_page = Type::format.type == gguf::Type::f16;
      multiply_float_tile<S, Type, count, width, in_cache_page>(some, inputs, sums + panel * panel_rows, stride);
    });
  }

  template <class Type>
  [[gnu::noinline]] static void multiply_all(FloatPanels weights, int panels, const float* const* inputs, int queries,
                                             float* sums, int stride) {
    for_tiles<S::tile>(0, queries, [&]<int count>(int first) {
      multiply<Type, count>(weights, panels, inputs + first, sums + first * stride, stride);
    });
  }

  // Returns the next slab.
  template <int bits>
  const std::byte* unpack_values(const std::byte* slab, int tokens, float* numbers) const {
    const auto place = [](int token, int index, int size) {
      return (token / panel_rows * size + index) * panel_rows + token % panel_rows;
    };
    if constexpr (bits == 16) {
      const int size = job_.key_size;
      turn_slab<S>([&](int token, int index) { return S::load_f16(slab + 2 * place(token, index, size)); }, tokens,
                   numbers);
      return slab + half_panel_bytes(slab_numbers);
    } else {
      if (!is_latent<S>(job_)) return unpack_slab<S, bits, false>(slab, numbers);
      alignas(64) float keys[slab_columns * panel_rows];
      slab = unpack_slab<S, bits, true>(slab, keys);
      turn_slab<S>([&](int token, int index) { return load<S, Floats<S>>(keys + place(token, index, slab_numbers)); },
                   tokens, numbers);
      return slab;
    }
  }

  // Turns a page's scores into shares relative to the highest score so far.
  SNUG_INLINE void weigh(int query, float* scores, int start) {
    if (job_.cap != 0) {
      const float limit = job_.cap / job_.scale;
      for (int i = 0; i < page_tokens; i += S::lanes) {
        store<S>(scores + i, tanh<S>(load<S, Floats<S>>(scores + i) * (1 / limit)) * limit);
      }
    }
    for (int i = 0; i < job_.queries[query].first - start; ++i) scores[i] = lowest;
    for (int i = job_.queries[query].position + 1 - start; i < page_tokens; ++i) scores[i] = lowest;
    Floats<S> highest = repeat<S>(peaks_[query]);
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
    for (int i = 0; i < page_tokens; i += S::lanes) {
      const Floats<S> share = exp<S>((load<S, Floats<S>>(scores + i) - peak) * job_.scale);
      float* total = totals_[query] + i % panel_rows;
      store<S>(scores + i, share);
      store<S>(total, load<S, Floats<S>>(total) + share);
    }
  }

  const AttentionJob& job_;
  int value_panels_;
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
      tiles.template add_slabs<8>(page, first, end);
    } else if (job.type == gguf::Type::q4_0) {
      tiles.template add_slabs<4>(page, first, end);
    } else if (is_latent<S>(job)) {
      tiles.template add_slabs<16>(page, first, end);
    } else {
      for_tiles<S::tile>(first, end, [&]<int count>(int query) { tiles.template add_page<count>(page, query); });
    }
  }
  tiles.finish();
}

}  // namespace snug::cpu
