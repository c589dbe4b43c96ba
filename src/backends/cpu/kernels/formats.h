// One description of each weight type's block, from which all matrix loops are made.
#pragma once

#include "backends/cpu/kernels/block.h"
#include "backends/cpu/kernels/grid_formats.h"

namespace snug::cpu {

// `quants(block, step)` gives the quants 4 * step to 4 * step + 3 of each row, a byte each, about `zero_for` the set.
// A type whose d or m lies elsewhere gives `d(block)` or `m(block)`.

struct F32 {
  static constexpr Format format{.type = gguf::Type::f32, .weights = 1, .words = 1, .halves = 0};
  template <class S>
  SNUG_INLINE static Floats<S> weight(Block<S> b) {
    return reinterpret_cast<Floats<S>>(b.word(0));
  }
};

struct F16 {
  static constexpr Format format{.type = gguf::Type::f16, .weights = 1, .words = 0, .halves = 1};
  template <class S>
  SNUG_INLINE static Floats<S> weight(Block<S> b) {
    return b.f16(0);
  }
};

struct BF16 {
  static constexpr Format format{.type = gguf::Type::bf16, .weights = 1, .words = 0, .halves = 1};
  template <class S>
  SNUG_INLINE static Floats<S> weight(Block<S> b) {
    return reinterpret_cast<Floats<S>>(b.half(0) << 16);
  }
};

struct Q40 {
  static constexpr Format format{
      .type = gguf::Type::q4_0, .weights = 32, .words = 4, .halves = 1, .top = 15, .zero = 8};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.nibbles(0, step);
  }
};

struct Q41 : Q40 {
  static constexpr Format format{
      .type = gguf::Type::q4_1, .weights = 32, .words = 4, .halves = 2, .top = 15, .has_min = true};
};

struct Q50 {
  static constexpr Format format{
      .type = gguf::Type::q5_0, .weights = 32, .words = 5, .halves = 1, .top = 31, .zero = 16};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.five_bits(step);
  }
};

struct Q51 : Q50 {
  static constexpr Format format{
      .type = gguf::Type::q5_1, .weights = 32, .words = 5, .halves = 2, .top = 31, .has_min = true};
};

struct Q80 {
  static constexpr Format format{
      .type = gguf::Type::q8_0, .weights = 32, .words = 8, .halves = 1, .top = 255, .zero = 128};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.word(step) ^ (0x01010101U * zero_for<S>(format));
  }
};

struct IQ4NL {
  static constexpr Format format{
      .type = gguf::Type::iq4_nl, .weights = 32, .words = 4, .halves = 1, .top = 255, .zero = 128};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.template coded_nibbles<gguf::iq4_values, zero_for<S>(format)>(0, step);
  }
};

struct Q2K {
  static constexpr Format format{.type = gguf::Type::q2_k,
                                 .weights = 256,
                                 .words = 20,
                                 .halves = 2,
                                 .halves_last = true,
                                 .group = 16,
                                 .top = 3,
                                 .has_min = true,
                                 .period = 128};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.bits(4 + step / 32 * 8 + step % 8, step / 8 % 4 * 2, 2);
  }
  template <class S>
  SNUG_INLINE static GroupByte<S> scale(Block<S> b, int group) {
    return {b.bits(group / 4, 0, 4), group % 4};
  }
  template <class S>
  SNUG_INLINE static GroupByte<S> min(Block<S> b, int group) {
    return {b.bits(group / 4, 4, 4), group % 4};
  }
};

struct Q3K {
  static constexpr Format format{.type = gguf::Type::q3_k,
                                 .weights = 256,
                                 .words = 27,
                                 .halves = 1,
                                 .halves_last = true,
                                 .group = 16,
                                 .top = 7,
                                 .zero = 4,
                                 .signed_scales = true,
                                 .period = 256};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.bits(8 + step / 32 * 8 + step % 8, step / 8 % 4 * 2, 2) | b.bits(step % 8, step / 8, 1, 2);
  }
  template <class S>
  SNUG_INLINE static GroupByte<S> scale(Block<S> b, int group) {
    const Words<S> bytes = b.bits(24 + group % 8 / 4, group / 8 * 4, 4) | b.bits(26, group / 4 * 2, 2, 4);
    return {subtract_from_bytes<S>(bytes, 32), group % 4};
  }
};

struct Q4K {
  static constexpr Format format{
      .type = gguf::Type::q4_k, .weights = 256, .words = 35, .halves = 2, .top = 15, .has_min = true, .period = 64};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.bits(3 + step / 16 * 8 + step % 8, step / 8 % 2 * 4, 4);
  }
  template <class S>
  SNUG_INLINE static GroupByte<S> scale(Block<S> b, int group) {
    return b.six_bits(group, 0);
  }
  template <class S>
  SNUG_INLINE static GroupByte<S> min(Block<S> b, int group) {
    return b.six_bits(group, 1);
  }
};

struct Q5K : Q4K {
  static constexpr Format format{
      .type = gguf::Type::q5_k, .weights = 256, .words = 43, .halves = 2, .top = 31, .has_min = true, .period = 256};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.bits(11 + step / 16 * 8 + step % 8, step / 8 % 2 * 4, 4) | b.bits(3 + step % 8, step / 8, 1, 4);
  }
};

struct Q6K {
  static constexpr Format format{.type = gguf::Type::q6_k,
                                 .weights = 256,
                                 .words = 52,
                                 .halves = 1,
                                 .halves_last = true,
                                 .group = 16,
                                 .top = 63,
                                 .zero = 32,
                                 .signed_scales = true,
                                 .period = 128};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.bits(step / 32 * 16 + step % 16, step / 16 % 2 * 4, 4) |
           b.bits(32 + step / 32 * 8 + step % 8, step / 8 % 4 * 2, 2, 4);
  }
  template <class S>
  SNUG_INLINE static GroupByte<S> scale(Block<S> b, int group) {
    return {b.word(48 + group / 4), group % 4};
  }
};

// Its groups of 32 count as two, since a block of 256 with a zero needs the inputs' sums by 16.
struct IQ4XS {
  static constexpr Format format{.type = gguf::Type::iq4_xs,
                                 .weights = 256,
                                 .words = 33,
                                 .halves = 2,
                                 .group = 16,
                                 .top = 255,
                                 .zero = 128,
                                 .signed_scales = true};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.template coded_nibbles<gguf::iq4_values, zero_for<S>(format)>(1 + step / 8 * 4, step % 8);
  }
  template <class S>
  SNUG_INLINE static GroupByte<S> scale(Block<S> b, int group) {
    const Words<S> twice = pick_bytes<S>(b.half(1), 0, 0, 1, 1);
    const Words<S> high = (twice & 0x000f000fU) | (twice >> 4 & 0x0f000f00U);
    const int odd = group / 2 % 2;
    return {subtract_from_bytes<S>(b.bits(0, 4 * odd, 4) | (high << (4 - 2 * odd) & 0x30303030U), 32), group / 4};
  }
};

struct MXFP4 {
  static constexpr Format format{
      .type = gguf::Type::mxfp4, .weights = 32, .words = 4, .halves = 0, .singles = 1, .top = 28, .zero = 16};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.template coded_nibbles<gguf::fp4_doubled_values, format.zero>(0, step);
  }
  // The two smallest powers would be subnormal, and slow. They count as zero.
  template <class S>
  SNUG_INLINE static Floats<S> d(Block<S> b) {
    const auto exponent = reinterpret_cast<Ints<S>>(b.single()) - 1;
    return reinterpret_cast<Floats<S>>((exponent > 0 ? exponent : 0) << 23);
  }
};

// Its zero of 1 counts as a min, which is taken off once for the whole block.
struct TQ20 {
  static constexpr Format format{.type = gguf::Type::tq2_0,
                                 .weights = 256,
                                 .words = 16,
                                 .halves = 1,
                                 .halves_last = true,
                                 .top = 3,
                                 .has_min = true,
                                 .period = 128};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.bits(step / 32 * 8 + step % 8, step / 8 % 4 * 2, 2);
  }
  template <class S>
  SNUG_INLINE static GroupByte<S> scale(Block<S> /*b*/, int /*group*/) {
    return {Words<S>{} + 0x01010101U, 0};
  }
  template <class S>
  SNUG_INLINE static GroupByte<S> min(Block<S> b, int group) {
    return scale(b, group);
  }
  template <class S>
  SNUG_INLINE static Floats<S> m(Block<S> b) {
    return b.f16(0);
  }
};

// A byte is a fraction in base 3. Runs of 32, 16 and 4 bytes each give their first digits, and then the next.
struct TQ10 : TQ20 {
  static constexpr Format format{.type = gguf::Type::tq1_0,
                                 .weights = 256,
                                 .words = 13,
                                 .halves = 1,
                                 .halves_last = true,
                                 .top = 2,
                                 .has_min = true,
                                 .period = 256};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    const int word = step < 40 ? step % 8 : (step < 60 ? 8 + step % 4 : 12);
    const int digit = step < 40 ? step / 8 : (step < 60 ? (step - 40) / 4 : step - 60);
    // Tripling keeps the offset of 128, which lets the comparisons be signed.
    auto rest = reinterpret_cast<Octets<S>>(b.word(word) ^ 0x80808080U);
    SNUG_UNROLL
    for (int i = 0; i < digit / 2; ++i)
      rest += reinterpret_cast<Octets<S>>(reinterpret_cast<Words<S>>(rest) << 3 & 0xf8f8f8f8U);
    if (digit % 2 == 1) rest = rest + rest + rest;
    const auto centred = reinterpret_cast<typename VectorOf<4 * S::lanes, std::int8_t>::Type>(rest);
    return reinterpret_cast<Words<S>>(-(centred > 85 - 128) - (centred > 170 - 128));
  }
};

template <class... Types>
struct TypeList {};

using FloatTypes = TypeList<F32, F16, BF16>;
using QuantizedTypes = TypeList<Q40, Q41, Q50, Q51, Q80, IQ4NL, Q2K, Q3K, Q4K, Q5K, Q6K, IQ4XS, MXFP4, TQ10, TQ20, IQ1S,
                                IQ1M, IQ2XXS, IQ2XS, IQ2S, IQ3XXS, IQ3S>;

}  // namespace snug::cpu
