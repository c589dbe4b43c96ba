// The weight types whose codes stand for four or eight weights at once, as entries of a grid. For each run of 32
// weights:
//
//   indices(block, run, pair)     the indices of the entries 0 and 2, 1 and 3, 4 and 6, or 5 and 7, in a word's halves;
//                                 or of 0 and 1, or 2 and 3, if `pairs_are_neighbours`
//   complete(block, run, decoded) what the entries lack
#pragma once

#include "backends/cpu/kernels/block.h"
#include "gguf/grids.h"

namespace snug::cpu {

template <class S>
struct DecodedRun {
  Words<S> quants[8];
  Words<S> scales[2];
  Words<S> signs;  // if the type has a `largest_level`: a quant whose bit is set is to be mirrored about the zero
};

// Two of a word's bytes, one in each half.
template <class S>
SNUG_INLINE Words<S> bytes_apart(Words<S> word, int first) {
  return (word >> (8 * first)) & 0x00ff00ffU;
}

// Adds to each byte's seven signs the eighth, which makes the negative ones even in number.
template <class S>
SNUG_INLINE Words<S> with_eighth_signs(Words<S> signs) {
  constexpr Table odd = table_of([](int bits) { return (0x6996 >> bits & 1) << 7; });
  return signs | look_up<S, odd>((signs ^ signs >> 4) & 0x0f0f0f0fU);
}

// Of a word that holds four times seven signs, and a scale.
template <class S>
SNUG_INLINE Words<S> packed_signs(Words<S> word) {
  return with_eighth_signs<S>((word & 0x7fU) | (word << 1 & 0x7f00U) | (word << 2 & 0x7f0000U) |
                              (word << 3 & 0x7f000000U));
}

template <class S>
SNUG_INLINE void set_odd_scales(DecodedRun<S>& run, Words<S> first, Words<S> second) {
  run.scales[0] = first + first + 1;
  run.scales[1] = second + second + 1;
}

template <int divisor>
struct Divided {
  template <class S>
  SNUG_INLINE static Floats<S> d(Block<S> b) {
    return b.f16(0) * (1.0F / divisor);
  }
};

struct IQ2 : Divided<8> {
  static constexpr int entry_weights = 8;
  static constexpr int largest_level = 43;
  static constexpr int level(int code) { return gguf::iq2_levels[code % 3]; }
};

struct IQ2XXS : IQ2 {
  static constexpr Format format{
      .type = gguf::Type::iq2_xxs, .weights = 256, .words = 16, .halves = 1, .group = 16, .top = 255, .zero = 128};
  static constexpr auto& grid = gguf::iq2_xxs_grid;
  template <class S>
  SNUG_INLINE static Words<S> indices(Block<S> b, int run, int pair) {
    return bytes_apart<S>(b.word(2 * run), pair);
  }
  template <class S>
  SNUG_INLINE static void complete(Block<S> b, int run, DecodedRun<S>& decoded) {
    const Words<S> rest = b.word(2 * run + 1);
    decoded.signs = packed_signs<S>(rest);
    set_odd_scales<S>(decoded, rest >> 28, rest >> 28);
  }
};

struct IQ2XS : IQ2 {
  static constexpr Format format{
      .type = gguf::Type::iq2_xs, .weights = 256, .words = 18, .halves = 1, .group = 16, .top = 255, .zero = 128};
  static constexpr auto& grid = gguf::iq2_xs_grid;
  static constexpr bool pairs_are_neighbours = true;
  template <class S>
  SNUG_INLINE static Words<S> indices(Block<S> b, int run, int pair) {
    return b.word(2 * run + pair) & 0x01ff01ffU;
  }
  template <class S>
  SNUG_INLINE static void complete(Block<S> b, int run, DecodedRun<S>& decoded) {
    const Words<S> high_bytes = pick_bytes<S>(b.word(2 * run), 1, 3, no_byte, no_byte) |
                                pick_bytes<S>(b.word(2 * run + 1), no_byte, no_byte, 1, 3);
    decoded.signs = with_eighth_signs<S>(high_bytes >> 1 & 0x7f7f7f7fU);
    set_odd_scales<S>(decoded, b.field(64 + run, 0, 4), b.field(64 + run, 4, 4));
  }
};

struct IQ2S : IQ2 {
  static constexpr Format format{
      .type = gguf::Type::iq2_s, .weights = 256, .words = 20, .halves = 1, .group = 16, .top = 255, .zero = 128};
  static constexpr auto& grid = gguf::iq2_s_grid;
  template <class S>
  SNUG_INLINE static Words<S> indices(Block<S> b, int run, int pair) {
    const Words<S> byte = b.field(64 + run, 0, 8);
    return bytes_apart<S>(b.word(run), pair) | ((byte << 8 | byte << 20) >> (2 * pair) & 0x03000300U);
  }
  template <class S>
  SNUG_INLINE static void complete(Block<S> b, int run, DecodedRun<S>& decoded) {
    decoded.signs = b.word(8 + run);
    set_odd_scales<S>(decoded, b.field(72 + run, 0, 4), b.field(72 + run, 4, 4));
  }
};

// Its levels are halved, so that narrow sums hold them.
struct IQ3XXS : Divided<2> {
  static constexpr Format format{
      .type = gguf::Type::iq3_xxs, .weights = 256, .words = 24, .halves = 1, .group = 16, .top = 63, .zero = 32};
  static constexpr auto& grid = gguf::iq3_xxs_grid;
  static constexpr int entry_weights = 4;
  static constexpr int largest_level = 31;
  static constexpr int level(int code) { return gguf::iq3_xxs_levels[code % 8] / 2; }
  template <class S>
  SNUG_INLINE static Words<S> indices(Block<S> b, int run, int pair) {
    return bytes_apart<S>(b.word(2 * run + pair / 2), pair % 2);
  }
  template <class S>
  SNUG_INLINE static void complete(Block<S> b, int run, DecodedRun<S>& decoded) {
    const Words<S> rest = b.word(16 + run);
    decoded.signs = packed_signs<S>(rest);
    set_odd_scales<S>(decoded, rest >> 28, rest >> 28);
  }
};

struct IQ3S {
  static constexpr Format format{
      .type = gguf::Type::iq3_s, .weights = 256, .words = 27, .halves = 1, .group = 16, .top = 31, .zero = 16};
  static constexpr auto& grid = gguf::iq3_s_grid;
  static constexpr int entry_weights = 4;
  static constexpr int largest_level = 15;
  static constexpr int level(int code) { return gguf::iq3_s_levels[code % 8]; }
  template <class S>
  SNUG_INLINE static Words<S> indices(Block<S> b, int run, int pair) {
    const Words<S> byte = b.field(64 + run, 0, 8);
    const Words<S> ninth = (byte << 8 | byte << 22) >> (pair / 2 * 4 + pair % 2) & 0x01000100U;
    return bytes_apart<S>(b.word(2 * run + pair / 2), pair % 2) | ninth;
  }
  template <class S>
  SNUG_INLINE static void complete(Block<S> b, int run, DecodedRun<S>& decoded) {
    const Words<S> scale = b.word(26) >> (4 * run) & 15U;
    decoded.signs = b.word(18 + run);
    set_odd_scales<S>(decoded, scale, scale);
  }
};

// A weight is its level plus or minus an eighth, so a quant counts eighths.
struct IQ1 {
  static constexpr auto& grid = gguf::iq1_grid;
  static constexpr int entry_weights = 8;
  static constexpr int level(int code) { return 8 * gguf::iq1_levels[code % 3] + 1; }

  template <class S>
  SNUG_INLINE static void shift_down(Words<S> down, Words<S>* quants, int steps) {
    const Words<S> two_eighths = down != 0 ? Words<S>{} + 0x02020202U : Words<S>{};
    SNUG_UNROLL
    for (int step = 0; step < steps; ++step) quants[step] -= two_eighths;
  }
};

struct IQ1S : IQ1, Divided<8> {
  static constexpr Format format{
      .type = gguf::Type::iq1_s, .weights = 256, .words = 12, .halves = 1, .group = 16, .top = 25, .zero = 16};
  template <class S>
  SNUG_INLINE static Words<S> indices(Block<S> b, int run, int pair) {
    const Words<S> rest = b.field(32 + 2 * run, 0, 16);
    return bytes_apart<S>(b.word(run), pair) | (((rest << 8 & 0xffffU) | rest << 18) >> (3 * pair) & 0x07000700U);
  }
  template <class S>
  SNUG_INLINE static void complete(Block<S> b, int run, DecodedRun<S>& decoded) {
    const Words<S> rest = b.field(32 + 2 * run, 0, 16);
    shift_down<S>(rest >> 15, decoded.quants, 8);
    set_odd_scales<S>(decoded, rest >> 12 & 7U, rest >> 12 & 7U);
  }
};

struct IQ1M : IQ1 {
  static constexpr Format format{
      .type = gguf::Type::iq1_m, .weights = 256, .words = 14, .halves = 0, .group = 16, .top = 25, .zero = 16};
  template <class S>
  SNUG_INLINE static Words<S> indices(Block<S> b, int run, int pair) {
    const Words<S> high = pick_bytes<S>(b.word(8 + run / 2), no_byte, run % 2 * 2, no_byte, run % 2 * 2 + 1);
    return bytes_apart<S>(b.word(run), pair) | (high >> (4 * pair) & 0x07000700U);
  }
  template <class S>
  SNUG_INLINE static void complete(Block<S> b, int run, DecodedRun<S>& decoded) {
    const Words<S> rest = b.field(32 + 2 * run, 0, 16);
    SNUG_UNROLL
    for (int entry = 0; entry < 4; ++entry) shift_down<S>(rest & (8U << (4 * entry)), decoded.quants + 2 * entry, 2);
    const Words<S> scales = b.field(48 + run / 2 * 2, run % 2 * 6, 6);
    set_odd_scales<S>(decoded, scales & 7U, scales >> 3);
  }
  // Its F16 lies in the top nibbles of the four 16-bit fields of scales.
  template <class S>
  SNUG_INLINE static Floats<S> d(Block<S> b) {
    const Words<S> bits = b.field(49, 4, 4) | b.field(51, 4, 4) << 4 | b.field(53, 4, 4) << 8 | b.field(55, 4, 4) << 12;
    const auto halves = __builtin_convertvector(bits, typename S::Halves);
    return S::load_f16(reinterpret_cast<const std::byte*>(&halves)) * 0.125F;
  }
};

}  // namespace snug::cpu
