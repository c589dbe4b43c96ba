// The weight types whose codes stand for four or eight weights at once. `decode(block, run)` gives a run of 32.
#pragma once

#include <utility>

#include "backends/cpu/kernels/block.h"
#include "gguf/grids.h"

namespace snug::cpu {

template <class S>
struct DecodedRun {
  Words<S> quants[8];
  Words<S> scales[2];
};

// Puts the level of the weights 0, 2, 1 and 3 in an entry's nibbles, and that of the weights 4 to 7 in their top bits.
template <std::size_t size>
consteval std::array<std::uint16_t, size> in_nibbles(std::array<std::uint16_t, size> grid, int weights) {
  const int bits = 16 / weights;
  for (std::uint16_t& entry : grid) {
    const int levels = std::exchange(entry, 0);
    for (int i = 0; i < weights; ++i) {
      entry |= ((levels >> (bits * i)) & ((1 << bits) - 1)) << (i % 2 * 8 + i / 2 % 2 * 4 + i / 4 * 2);
    }
  }
  return grid;
}

// Each half of `indices` picks an entry. Gives the nibbles of each in the bytes of a word.
template <class S, const auto& grid, int weights>
SNUG_INLINE std::array<Words<S>, 2> entries(Words<S> indices) {
  struct alignas(64) Padded {
    std::array<std::uint16_t, grid.size()> entries;
    std::uint16_t padding;  // a gather reads 32 bits at the last entry too
  };
  static constexpr Padded table{in_nibbles(grid, weights), 0};
  const Words<S> both = S::template look_up_pairs<grid.size()>(table.entries.data(), indices);
  return {(both & 0x0f0fU) | ((both << 12) & 0x0f0f0000U), ((both >> 16) & 0x0f0fU) | ((both >> 4) & 0x0f0f0000U)};
}

// Two of a word's bytes, one in each half.
template <class S>
SNUG_INLINE Words<S> bytes_apart(Words<S> word, int first) {
  return (word >> (8 * first)) & 0x00ff00ffU;
}

template <class S, int byte, std::size_t... lane>
SNUG_INLINE Octets<S> repeat_byte(Words<S> word, std::index_sequence<lane...> /*lanes*/) {
  const auto bytes = reinterpret_cast<Octets<S>>(word);
  return __builtin_shufflevector(bytes, bytes, (lane / 4 * 4 + byte)...);
}

// Mirrors about `zero` those of eight quants whose bit is set in one byte of `signs`.
template <class S, int zero, int byte>
SNUG_INLINE void apply_signs(Words<S> signs, Words<S>* quants) {
  const Octets<S> repeated = repeat_byte<S, byte>(signs, std::make_index_sequence<4 * S::lanes>());
  SNUG_UNROLL
  for (int step = 0; step < 2; ++step) {
    const auto bits = reinterpret_cast<Octets<S>>(Words<S>{} + (0x08040201U << (4 * step)));
    const auto plain = reinterpret_cast<Octets<S>>(quants[step]);
    quants[step] =
        reinterpret_cast<Words<S>>((repeated & bits) == bits ? static_cast<std::uint8_t>(2 * zero) - plain : plain);
  }
}

template <class S, int zero>
SNUG_INLINE void apply_signs(Words<S> signs, DecodedRun<S>& run) {
  apply_signs<S, zero, 0>(signs, run.quants);
  apply_signs<S, zero, 1>(signs, run.quants + 2);
  apply_signs<S, zero, 2>(signs, run.quants + 4);
  apply_signs<S, zero, 3>(signs, run.quants + 6);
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

// The entries 0 and 2 of a run are picked by `even`, and 1 and 3 by `odd`.
template <class S, const auto& grid, const auto& levels, int times, int zero>
SNUG_INLINE DecodedRun<S> eights(Words<S> even, Words<S> odd) {
  constexpr Table first = table_of([](int nibble) { return zero + times * levels[nibble % 4 % 3]; });
  constexpr Table last = table_of([](int nibble) { return zero + times * levels[nibble / 4 % 3]; });
  const auto [zeroth, second] = entries<S, grid, 8>(even);
  const auto [next, third] = entries<S, grid, 8>(odd);
  return {{look_up<S, first>(zeroth), look_up<S, last>(zeroth), look_up<S, first>(next), look_up<S, last>(next),
           look_up<S, first>(second), look_up<S, last>(second), look_up<S, first>(third), look_up<S, last>(third)},
          {}};
}

// `low` holds the low bytes of four indices, and `high` the ninth bits in its first four.
template <class S, const auto& grid, Table levels>
SNUG_INLINE void fours(Words<S> low, Words<S> high, Words<S>* quants) {
  SNUG_UNROLL
  for (int i = 0; i < 2; ++i) {
    const Words<S> ninth = (high << (8 - i) | high << (22 - i)) & 0x01000100U;
    const auto [first, second] = entries<S, grid, 4>(bytes_apart<S>(low, i) | ninth);
    quants[i] = look_up<S, levels>(first);
    quants[i + 2] = look_up<S, levels>(second);
  }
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

struct IQ2XXS : Divided<8> {
  static constexpr Format format{
      .type = gguf::Type::iq2_xxs, .weights = 256, .words = 16, .halves = 1, .group = 16, .top = 255, .zero = 128};
  template <class S>
  SNUG_INLINE static DecodedRun<S> decode(Block<S> b, int index) {
    const Words<S> codes = b.word(2 * index);
    const Words<S> rest = b.word(2 * index + 1);
    auto run = eights<S, gguf::iq2_xxs_grid, gguf::iq2_levels, 1, format.zero>(bytes_apart<S>(codes, 0),
                                                                               bytes_apart<S>(codes, 1));
    apply_signs<S, format.zero>(packed_signs<S>(rest), run);
    set_odd_scales<S>(run, rest >> 28, rest >> 28);
    return run;
  }
};

struct IQ2XS : Divided<8> {
  static constexpr Format format{
      .type = gguf::Type::iq2_xs, .weights = 256, .words = 18, .halves = 1, .group = 16, .top = 255, .zero = 128};
  template <class S>
  SNUG_INLINE static DecodedRun<S> decode(Block<S> b, int index) {
    const Words<S> first = b.word(2 * index);
    const Words<S> second = b.word(2 * index + 1);
    const Words<S> even = (first & 0xffffU) | second << 16;
    const Words<S> odd = first >> 16 | (second & 0xffff0000U);
    auto run = eights<S, gguf::iq2_xs_grid, gguf::iq2_levels, 1, format.zero>(even & 0x01ff01ffU, odd & 0x01ff01ffU);
    apply_signs<S, format.zero>(with_eighth_signs<S>((even >> 9 & 0x007f007fU) | (odd >> 1 & 0x7f007f00U)), run);
    set_odd_scales<S>(run, b.field(64 + index, 0, 4), b.field(64 + index, 4, 4));
    return run;
  }
};

struct IQ2S : Divided<8> {
  static constexpr Format format{
      .type = gguf::Type::iq2_s, .weights = 256, .words = 20, .halves = 1, .group = 16, .top = 255, .zero = 128};
  template <class S>
  SNUG_INLINE static DecodedRun<S> decode(Block<S> b, int index) {
    const Words<S> low = b.word(index);
    const Words<S> byte = b.field(64 + index, 0, 8);
    const Words<S> high = byte << 8 | byte << 20;
    auto run = eights<S, gguf::iq2_s_grid, gguf::iq2_levels, 1, format.zero>(
        bytes_apart<S>(low, 0) | (high & 0x03000300U), bytes_apart<S>(low, 1) | (high >> 2 & 0x03000300U));
    apply_signs<S, format.zero>(b.word(8 + index), run);
    set_odd_scales<S>(run, b.field(72 + index, 0, 4), b.field(72 + index, 4, 4));
    return run;
  }
};

// Its levels are halved, so that narrow sums hold them.
struct IQ3XXS : Divided<2> {
  static constexpr Format format{
      .type = gguf::Type::iq3_xxs, .weights = 256, .words = 24, .halves = 1, .group = 16, .top = 63, .zero = 32};
  static constexpr Table levels = table_of([](int code) { return format.zero + gguf::iq3_xxs_levels[code % 8] / 2; });
  template <class S>
  SNUG_INLINE static DecodedRun<S> decode(Block<S> b, int index) {
    const Words<S> rest = b.word(16 + index);
    DecodedRun<S> run;
    fours<S, gguf::iq3_xxs_grid, levels>(b.word(2 * index), Words<S>{}, run.quants);
    fours<S, gguf::iq3_xxs_grid, levels>(b.word(2 * index + 1), Words<S>{}, run.quants + 4);
    apply_signs<S, format.zero>(packed_signs<S>(rest), run);
    set_odd_scales<S>(run, rest >> 28, rest >> 28);
    return run;
  }
};

struct IQ3S {
  static constexpr Format format{
      .type = gguf::Type::iq3_s, .weights = 256, .words = 27, .halves = 1, .group = 16, .top = 31, .zero = 16};
  static constexpr Table levels = table_of([](int code) { return format.zero + gguf::iq3_s_levels[code % 8]; });
  template <class S>
  SNUG_INLINE static DecodedRun<S> decode(Block<S> b, int index) {
    const Words<S> high = b.field(64 + index, 0, 8);
    const Words<S> scale = b.word(26) >> (4 * index) & 15U;
    DecodedRun<S> run;
    fours<S, gguf::iq3_s_grid, levels>(b.word(2 * index), high, run.quants);
    fours<S, gguf::iq3_s_grid, levels>(b.word(2 * index + 1), high >> 4, run.quants + 4);
    apply_signs<S, format.zero>(b.word(18 + index), run);
    set_odd_scales<S>(run, scale, scale);
    return run;
  }
};

// A weight is its level plus or minus an eighth, so a quant counts eighths.
template <class S>
SNUG_INLINE void shift_down(Words<S> down, Words<S>* quants, int steps) {
  const Words<S> two_eighths = down != 0 ? Words<S>{} + 0x02020202U : Words<S>{};
  SNUG_UNROLL
  for (int step = 0; step < steps; ++step) quants[step] -= two_eighths;
}

struct IQ1S : Divided<8> {
  static constexpr Format format{
      .type = gguf::Type::iq1_s, .weights = 256, .words = 12, .halves = 1, .group = 16, .top = 25, .zero = 16};
  template <class S>
  SNUG_INLINE static DecodedRun<S> decode(Block<S> b, int index) {
    const Words<S> low = b.word(index);
    const Words<S> rest = b.field(32 + 2 * index, 0, 16);
    const Words<S> high = (rest << 8 & 0xffffU) | rest << 18;
    auto run = eights<S, gguf::iq1_grid, gguf::iq1_levels, 8, format.zero + 1>(
        bytes_apart<S>(low, 0) | (high & 0x07000700U), bytes_apart<S>(low, 1) | (high >> 3 & 0x07000700U));
    shift_down<S>(rest >> 15, run.quants, 8);
    set_odd_scales<S>(run, rest >> 12 & 7U, rest >> 12 & 7U);
    return run;
  }
};

struct IQ1M {
  static constexpr Format format{
      .type = gguf::Type::iq1_m, .weights = 256, .words = 14, .halves = 0, .group = 16, .top = 25, .zero = 16};
  template <class S>
  SNUG_INLINE static DecodedRun<S> decode(Block<S> b, int index) {
    const Words<S> low = b.word(index);
    const Words<S> rest = b.field(32 + 2 * index, 0, 16);
    const Words<S> high = rest << 8 | (rest << 16 & 0xff000000U);
    auto run = eights<S, gguf::iq1_grid, gguf::iq1_levels, 8, format.zero + 1>(
        bytes_apart<S>(low, 0) | (high & 0x07000700U), bytes_apart<S>(low, 1) | (high >> 4 & 0x07000700U));
    SNUG_UNROLL
    for (int entry = 0; entry < 4; ++entry) shift_down<S>(rest & (8U << (4 * entry)), run.quants + 2 * entry, 2);
    const Words<S> scales = b.field(48 + index / 2 * 2, index % 2 * 6, 6);
    set_odd_scales<S>(run, scales & 7U, scales >> 3);
    return run;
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
