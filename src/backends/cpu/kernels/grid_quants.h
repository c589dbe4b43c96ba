// Looks up a block's entries in its type's grid.
#pragma once

#include <type_traits>
#include <utility>

#include "backends/cpu/kernels/grid_formats.h"

namespace snug::cpu {

// Puts the code of the weights 0, 2, 1 and 3 in an entry's nibbles, and that of the weights 4 to 7 in their top bits.
template <std::size_t size>
consteval std::array<std::uint16_t, size> in_nibbles(std::array<std::uint16_t, size> grid, int weights) {
  const int bits = 16 / weights;
  for (std::uint16_t& entry : grid) {
    const int codes = std::exchange(entry, 0);
    for (int i = 0; i < weights; ++i) {
      entry |= ((codes >> (bits * i)) & ((1 << bits) - 1)) << (i % 2 * 8 + i / 2 % 2 * 4 + i / 4 * 2);
    }
  }
  return grid;
}

// Each quant is `zero` plus its level.
template <class S, class Type, int zero>
class GridQuants {
 public:
  // All indices are worked out first, so that no look-up waits for its own.
  SNUG_INLINE explicit GridQuants(const std::byte* block) : block_(block) {
    SNUG_UNROLL
    for (int i = 0; i < 8 * S::parts; ++i) {
      SNUG_UNROLL
      for (int pair = 0; pair < pairs; ++pair) {
        const Words<S> both = Type::indices(block_at<S, Type>(block, i % S::parts), i / S::parts, pair);
        std::memcpy(indices_[i / S::parts][i % S::parts][pair], &both, sizeof both);
      }
    }
  }

  SNUG_INLINE DecodedRun<S> decode(int run, int part) const {
    constexpr bool neighbours = requires { Type::pairs_are_neighbours; };
    DecodedRun<S> decoded;
    SNUG_UNROLL
    for (int i = 0; i < 2 * pairs; ++i) {
      const int entry = neighbours ? i : i / 4 * 4 + i / 2 % 2 + i % 2 * 2;
      look_up_entry(indices_[run][part][i / 2], i % 2, decoded.quants + entry * Type::entry_weights / 4);
    }
    Type::complete(block_at<S, Type>(block_, part), run, decoded);
    return decoded;
  }

 private:
  static constexpr int pairs = 16 / Type::entry_weights;
  static constexpr int code_bits = 16 / Type::entry_weights;
  static constexpr bool in_vectors = requires(Words<S> words) { S::template look_up_pairs<64>(nullptr, words); };
  using Entry = std::conditional_t<Type::entry_weights == 8, std::uint64_t, std::uint32_t>;

  SNUG_INLINE static void look_up_entry(const std::uint32_t* indices, int half, Words<S>* steps) requires in_vectors {
    alignas(64) static constexpr auto table = in_nibbles(Type::grid, Type::entry_weights);
    const Words<S> both = S::template look_up_pairs<table.size()>(table.data(), load<S, Words<S>>(indices));
    const Words<S> nibbles =
        half == 0 ? (both & 0x0f0fU) | (both << 12 & 0x0f0f0000U) : (both >> 16 & 0x0f0fU) | (both >> 4 & 0x0f0f0000U);
    steps[0] = look_up<S, table_of([](int nibble) { return zero + Type::level(nibble % (1 << code_bits)); })>(nibbles);
    if constexpr (Type::entry_weights == 8) {
      steps[1] = look_up<S, table_of([](int nibble) { return zero + Type::level(nibble / 4); })>(nibbles);
    }
  }

  struct alignas(64) Whole {
    Entry entries[Type::grid.size()];
  };
  static constexpr Whole whole = [] {
    Whole all{};
    for (std::size_t index = 0; index < Type::grid.size(); ++index) {
      for (int i = 0; i < Type::entry_weights; ++i) {
        const int code = Type::grid[index] >> (i * code_bits) & ((1 << code_bits) - 1);
        all.entries[index] |= Entry{static_cast<std::uint8_t>(zero + Type::level(code))} << (8 * i);
      }
    }
    return all;
  }();

  // Whole entries are read one by one, which takes most processors less than a gather does.
  SNUG_INLINE static void look_up_entry(const std::uint32_t* indices, int half, Words<S>* steps) {
    constexpr auto lanes = std::make_index_sequence<S::lanes>();
    if constexpr (Type::entry_weights == 4) {
      steps[0] = read<1, 0>(indices, half, lanes);
    } else {
      const Words<S> first = read<2, 0>(indices, half, std::make_index_sequence<S::lanes / 2>());
      const Words<S> second = read<2, 2>(indices, half, std::make_index_sequence<S::lanes / 2>());
      steps[0] = alternate<0>(first, second, lanes);
      steps[1] = alternate<1>(first, second, lanes);
    }
  }

  // The entries of all rows, or of two in each four.
  template <int spread, int first_row, std::size_t... lane>
  SNUG_INLINE static Words<S> read(const std::uint32_t* indices, int half, std::index_sequence<lane...> /*lanes*/) {
    using Entries = typename VectorOf<4 * S::lanes, Entry>::Type;
    return reinterpret_cast<Words<S>>(
        Entries{whole.entries[indices[first_row + lane / 2 * 2 * spread + lane % 2] >> (16 * half) & 0xffffU]...});
  }

  // Of each 16 bytes of `a` and then of `b`, the even words or the odd ones. x86 has the instruction only for floats.
  template <int odd, std::size_t... lane>
  SNUG_INLINE static Words<S> alternate(Words<S> a, Words<S> b, std::index_sequence<lane...> /*lanes*/) {
    return reinterpret_cast<Words<S>>(
        __builtin_shufflevector(reinterpret_cast<Floats<S>>(a), reinterpret_cast<Floats<S>>(b),
                                (lane / 2 % 2 * S::lanes + lane / 4 * 4 + lane % 2 * 2 + odd)...));
  }

  const std::byte* block_;
  alignas(64) std::uint32_t indices_[8][S::parts][pairs][S::lanes];
};

}  // namespace snug::cpu
