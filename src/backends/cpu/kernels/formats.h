// One description of each weight type's block, from which all matrix loops are made.
//
// A panel holds the file's own bytes, transposed: for each block, its first 32-bit word from all 16 rows, then its
// second, and so on, and then its 16-bit fields likewise. So repacking keeps the size, and needs no decoding.
#pragma once

#include <array>

#include "backends/cpu/kernels/simd.h"
#include "gguf/types.h"

namespace snug::cpu {

// A quantised weight is d * scale * (quant - zero) + m * min. A block has one d and one m, which are its first two
// 16-bit fields, and in blocks of 256 each group of weights has an integer scale and min. There m is subtracted.
struct Format {
  gguf::Type type;
  int weights;
  int words;
  int halves;
  bool halves_last = false;  // in the file
  int group = 32;
  int top = 0;  // the largest quant
  int zero = 0;
  bool has_min = false;

  constexpr int bytes() const { return 4 * words + 2 * halves; }
  constexpr InputForm input() const {
    if (weights == 1) return InputForm::floats;
    return weights == 32 ? InputForm::scaled_by_32 : InputForm::scaled_by_256;
  }
};

// One block of as many rows as a vector has lanes.
template <class S>
struct Block {
  const std::byte* words;
  const std::byte* halves;

  SNUG_INLINE Words<S> word(int index) const { return load<S, Words<S>>(words + index * 4 * panel_rows); }
  SNUG_INLINE Words<S> half(int index) const { return load_halves<S>(halves + index * 2 * panel_rows); }
  SNUG_INLINE Floats<S> f16(int index) const { return S::load_f16(halves + index * 2 * panel_rows); }

  // `width` bits of each of a word's four bytes, moved from bit `from` to bit `to`.
  SNUG_INLINE Words<S> bits(int index, int from, int width, int to = 0) const {
    const Words<S> moved = from >= to ? word(index) >> (from - to) : word(index) << (to - from);
    return moved & (0x01010101U * ((1U << width) - 1) << to);
  }

  // `width` bits of one byte, from bit `from`.
  SNUG_INLINE Words<S> field(int byte, int from, int width) const {
    return (word(byte / 4) >> (byte % 4 * 8 + from)) & ((1U << width) - 1);
  }

  // Of 32 weights, the first 16 are the low nibbles of four words and the others the high ones.
  SNUG_INLINE Words<S> nibbles(int first_word, int step) const { return bits(first_word + step % 4, step / 4 * 4, 4); }

  // The multiplication spreads four bits of the first word over four bytes.
  SNUG_INLINE Words<S> five_bits(int step) const {
    return nibbles(1, step) | ((((word(0) >> (4 * step)) & 15U) * 0x02040810U) & 0x10101010U);
  }

  // The 6-bit scale (which = 0) or min (which = 1) of a Q4_K or Q5_K group.
  SNUG_INLINE Words<S> six_bits(int group, int which) const {
    if (group < 4) return field(group + 4 * which, 0, 6);
    return field(group + 4, 4 * which, 4) | field(group - 4 + 4 * which, 6, 2) << 4;
  }

  SNUG_INLINE Words<S> iq4(int first_word, int step) const {
    constexpr auto biased = [] {
      std::array<std::uint8_t, 16> table{};
      for (std::size_t i = 0; i < table.size(); ++i) table[i] = static_cast<std::uint8_t>(gguf::iq4_values[i] + 128);
      return table;
    }();
    return S::look_up(biased.data(), nibbles(first_word, step));
  }
};

// `quants(block, step)` gives the quants 4 * step to 4 * step + 3 of each row, a byte each.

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
    return b.word(step) ^ 0x80808080U;
  }
};

struct IQ4NL {
  static constexpr Format format{
      .type = gguf::Type::iq4_nl, .weights = 32, .words = 4, .halves = 1, .top = 255, .zero = 128};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.iq4(0, step);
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
                                 .has_min = true};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.bits(4 + step / 32 * 8 + step % 8, step / 8 % 4 * 2, 2);
  }
  template <class S>
  SNUG_INLINE static Words<S> scale(Block<S> b, int group) {
    return b.field(group, 0, 4);
  }
  template <class S>
  SNUG_INLINE static Words<S> min(Block<S> b, int group) {
    return b.field(group, 4, 4);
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
                                 .zero = 4};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.bits(8 + step / 32 * 8 + step % 8, step / 8 % 4 * 2, 2) | b.bits(step % 8, step / 8, 1, 2);
  }
  template <class S>
  SNUG_INLINE static Words<S> scale(Block<S> b, int group) {
    return (b.field(96 + group % 8, group / 8 * 4, 4) | b.field(104 + group % 4, group / 4 * 2, 2) << 4) - 32;
  }
};

struct Q4K {
  static constexpr Format format{
      .type = gguf::Type::q4_k, .weights = 256, .words = 35, .halves = 2, .top = 15, .has_min = true};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.bits(3 + step / 16 * 8 + step % 8, step / 8 % 2 * 4, 4);
  }
  template <class S>
  SNUG_INLINE static Words<S> scale(Block<S> b, int group) {
    return b.six_bits(group, 0);
  }
  template <class S>
  SNUG_INLINE static Words<S> min(Block<S> b, int group) {
    return b.six_bits(group, 1);
  }
};

struct Q5K : Q4K {
  static constexpr Format format{
      .type = gguf::Type::q5_k, .weights = 256, .words = 43, .halves = 2, .top = 31, .has_min = true};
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
                                 .zero = 32};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.bits(step / 32 * 16 + step % 16, step / 16 % 2 * 4, 4) |
           b.bits(32 + step / 32 * 8 + step % 8, step / 8 % 4 * 2, 2, 4);
  }
  template <class S>
  SNUG_INLINE static Words<S> scale(Block<S> b, int group) {
    return reinterpret_cast<Words<S>>(reinterpret_cast<Ints<S>>(b.word(48 + group / 4) << (24 - group % 4 * 8)) >> 24);
  }
};

// Its groups of 32 count as two, since a block of 256 with a zero needs the inputs' sums by 16.
struct IQ4XS {
  static constexpr Format format{
      .type = gguf::Type::iq4_xs, .weights = 256, .words = 33, .halves = 2, .group = 16, .top = 255, .zero = 128};
  template <class S>
  SNUG_INLINE static Words<S> quants(Block<S> b, int step) {
    return b.iq4(1 + step / 8 * 4, step % 8);
  }
  template <class S>
  SNUG_INLINE static Words<S> scale(Block<S> b, int group) {
    return (b.field(group / 4, group / 2 % 2 * 4, 4) | ((b.half(1) >> (group / 2 * 2)) & 3U) << 4) - 32;
  }
};

template <class... Types>
struct TypeList {};

using AllTypes = TypeList<F32, F16, BF16, Q40, Q41, Q50, Q51, Q80, IQ4NL, Q2K, Q3K, Q4K, Q5K, Q6K, IQ4XS>;

// The block at `panel`, for the `part`th vector of its rows.
template <class S, class Type>
SNUG_INLINE Block<S> block_at(const std::byte* panel, int part) {
  return {panel + part * 4 * S::lanes, panel + Type::format.words * 4 * panel_rows + part * 2 * S::lanes};
}

// To the second cache only: lines on their way to the first take up buffers that the loads then wait for.
template <class S, int bytes>
SNUG_INLINE void prefetch(const std::byte* start) {
  SNUG_UNROLL
  for (int line = 0; line < bytes; line += 64) __builtin_prefetch(start + line, 0, 2);
}

}  // namespace snug::cpu
