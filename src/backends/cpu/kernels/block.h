// How a weight type's block is described, and how its fields are read from a panel.
//
// A panel holds the file's own bytes, transposed: for each block, its first 32-bit word from all 16 rows, then its
// second, and so on, and then its 16-bit and 8-bit fields likewise. So repacking keeps the size, and needs no decoding.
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
  int singles = 0;           // bytes, which come first in the file
  int group = 32;
  int top = 0;  // the largest quant
  int zero = 0;
  bool has_min = false;
  bool signed_scales = false;
  int period = 32;  // after this many weights, the shifts that decode them repeat

  constexpr int bytes() const { return 4 * words + 2 * halves + singles; }
  constexpr InputForm input() const {
    if (weights == 1) return InputForm::floats;
    return weights == 32 ? InputForm::scaled_by_32 : InputForm::scaled_by_256;
  }
};

using Table = std::array<std::uint8_t, 16>;

consteval Table table_of(auto value_of) {
  Table table{};
  for (int code = 0; code < 16; ++code) table[code] = static_cast<std::uint8_t>(value_of(code));
  return table;
}

template <class S, Table table>
SNUG_INLINE Words<S> look_up(Words<S> codes) {
  static constexpr auto repeated = [] {
    std::array<std::uint8_t, 4 * S::lanes> bytes{};
    for (std::size_t i = 0; i < bytes.size(); ++i) bytes[i] = table[i % table.size()];
    return bytes;
  }();
  return S::shuffle(load<S, Words<S>>(&repeated), codes);
}

// Quants that fill a byte are left signed for the sets that can take them so.
template <class S>
constexpr int zero_for(const Format& format) {
  return format.top == 255 && S::dot_kind != DotKind::wide ? 0 : format.zero;
}

// A group's scale or min: one byte of each word.
template <class S>
struct GroupByte {
  Words<S> bytes;
  int index;
};

// One block of as many rows as a vector has lanes.
template <class S>
struct Block {
  const std::byte* words;
  const std::byte* halves;
  const std::byte* singles;

  SNUG_INLINE Words<S> word(int index) const { return load<S, Words<S>>(words + index * 4 * panel_rows); }
  SNUG_INLINE Words<S> half(int index) const { return load_halves<S>(halves + index * 2 * panel_rows); }
  SNUG_INLINE Words<S> single() const { return S::load_bytes(singles); }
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
  SNUG_INLINE GroupByte<S> six_bits(int group, int which) const {
    return {group < 4 ? bits(which, 0, 6) : bits(2, 4 * which, 4) | bits(which, 6, 2, 4), group % 4};
  }

  // What those nibbles stand for, plus `zero`.
  template <const std::array<std::int8_t, 16>& values, int zero>
  SNUG_INLINE Words<S> coded_nibbles(int first_word, int step) const {
    return look_up<S, table_of([](int code) { return values[code] + zero; })>(nibbles(first_word, step));
  }
};

// The block at `panel`, for the `part`th vector of its rows.
template <class S, class Type>
SNUG_INLINE Block<S> block_at(const std::byte* panel, int part) {
  const std::byte* halves = panel + Type::format.words * 4 * panel_rows;
  const std::byte* singles = halves + Type::format.halves * 2 * panel_rows;
  return {panel + part * 4 * S::lanes, halves + part * 2 * S::lanes, singles + part * S::lanes};
}

// On processors without AVX-512, to the second cache only: lines on their way to the first take up buffers that the
// loads then wait for.
template <class S, int bytes>
SNUG_INLINE void prefetch(const std::byte* start) {
  SNUG_UNROLL
  for (int line = 0; line < bytes; line += 64) __builtin_prefetch(start + line, 0, S::lanes == 16 ? 3 : 2);
}

}  // namespace snug::cpu
