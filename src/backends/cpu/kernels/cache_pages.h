// A head's keys or values in a page of the KV cache, as sources of weights.
#pragma once

#include <utility>

#include "backends/cpu/kernels/float_matmul.h"

namespace snug::cpu {

// A quantised slab. Tokens from `tokens` on, which may hold anything, count as 0.
template <class S, int bits, bool token_is_row>
class SlabPanels {
 public:
  static constexpr int step = 32 / bits;
  static constexpr std::size_t bytes = slab_scale_bytes + page_tokens * slab_numbers * bits / 8;

  // `scales` is room for `page_tokens`.
  SNUG_INLINE SlabPanels(const std::byte* slab, const std::byte* ahead, int tokens, float* scales)
      : words_(slab + slab_scale_bytes), ahead_(ahead + slab_scale_bytes), scales_(scales) {
    prefetch<S, slab_scale_bytes>(ahead);
    for (int i = 0; i < page_tokens; i += S::lanes) {
      store<S>(scales + i, S::load_f16(slab + 2 * i) * (1.0F / (1U << (32 - bits))));
    }
    for (int i = tokens; i < page_tokens; ++i) scales[i] = 0;
  }

  // The code is taken at the top of its word, which gives it its sign.
  SNUG_INLINE Floats<S> at(int panel, int part, int column, int offset) const {
    const auto word = load<S, Words<S>>(words_ + place(panel, column) + 4 * part * S::lanes);
    const Words<S> code = bits == 8 ? pick_bytes<S>(word, no_byte, no_byte, no_byte, offset)
                                    : word << (32 - bits * (offset + 1)) & ~0U << (32 - bits);
    if constexpr (token_is_row)
      return to_floats<S>(code) * load<S, Floats<S>>(scales_ + panel * panel_rows + part * S::lanes);
    return to_floats<S>(code) * repeat<S>(scales_[column + offset]);
  }

  SNUG_INLINE void prefetch_at(int panel, int column) const {
    prefetch<S, 4 * panel_rows>(ahead_ + place(panel, column));
  }

 private:
  SNUG_INLINE static std::size_t place(int panel, int column) {
    return (static_cast<std::size_t>(panel) * (token_is_row ? slab_numbers : page_tokens) + column) *
           (4 * panel_rows / step);
  }

  const std::byte* words_;
  const std::byte* ahead_;
  const float* scales_;
};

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
    SNUG_UNROLL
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

// `bits` is 16 for F16.
template <class S, int bits>
struct CachePage {
  const std::byte* start;
  const std::byte* ahead;  // the same head in the next page
  int tokens;              // that are looked at

  // The numbers from `first` on, a slab's at least, of keys that have `size`.
  SNUG_INLINE auto keys(int first, int size, float* scales) const {
    if constexpr (bits == 16) {
      return halves(first, size);
    } else {
      return slab<true>(first, scales);
    }
  }

  SNUG_INLINE auto values(int first, float* scales) const {
    if constexpr (bits == 16) {
      return halves(first / panel_rows * page_tokens, page_tokens);
    } else {
      return slab<false>(first, scales);
    }
  }

 private:
  SNUG_INLINE FloatPanels<S, F16> halves(int first_column, int panel_columns) const {
    constexpr std::size_t column_bytes = FloatPanels<S, F16>::column_bytes;
    return {start + column_bytes * first_column, column_bytes * panel_columns, ahead + column_bytes * first_column};
  }

  template <bool token_is_row>
  SNUG_INLINE auto slab(int first, float* scales) const {
    using Panels = SlabPanels<S, bits, token_is_row>;
    const std::size_t offset = first / slab_numbers * Panels::bytes;
    return Panels(start + offset, ahead + offset, tokens, scales);
  }
};

}  // namespace snug::cpu
