// Vectors of 32-bit lanes, in the compiler's own notation. An instruction set `S` adds what that notation lacks:
//
//   lanes, Words, Ints, Floats, Halves    its width, and vectors of that width
//   tile                                  how many inputs share a load of weights: a power of two
//   dot_kind, dot(sum, weights, inputs)   adds four products of bytes to each lane
//   dot_pairs(a, b)                       adds up two products of 16-bit integers in each lane
//   shuffle(bytes, indices)               picks within each 16 bytes; an index from 128 on gives 0
//   fma(a, b, c), load_f16(address), load_bytes(address)
//   pin(vector)                           the same vector, in a register at this point of the program. Without it the
//                                         compiler regroups sums, spills, and bunches up the prefetches
//
// A narrow set also has dot(weights, inputs), with_signs(bytes, signs), widen(address) and dot_crossed(sum, a, b, c,
// d). Any may have add_pairs(sum, a, b), look_up_pairs<size>(table, indices), which replaces each 16-bit half, or
// dot_square(sums, inputs, weights).
//
// Each set's file is compiled with its own flags, so every function here is a template on the set: otherwise the linker
// could hand code for one processor to another.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "backends/cpu/kernels/kernels.h"

#ifndef SNUG_INLINE
#define SNUG_INLINE [[gnu::always_inline]] inline
#endif
#ifndef SNUG_UNROLL
#define SNUG_UNROLL _Pragma("GCC unroll 64")
#endif

namespace snug::cpu {

enum class DotKind {
  narrow,      // unsigned weights; a lane holds two 16-bit sums, which wrap around
  wide,        // unsigned weights; a lane holds one 32-bit sum
  wide_signed  // signed weights; the same
};

template <int bytes, typename Lane>
struct VectorOf {
  typedef Lane Type __attribute__((vector_size(bytes)));  // NOLINT(modernize-use-using): an alias drops the attribute
};

template <int lane_count>
struct Vectors {
  static constexpr int lanes = lane_count;
  static constexpr int parts = panel_rows / lanes;  // the vectors that span a panel
  using Words = typename VectorOf<4 * lanes, std::uint32_t>::Type;
  using Ints = typename VectorOf<4 * lanes, std::int32_t>::Type;
  using Floats = typename VectorOf<4 * lanes, float>::Type;
  using Halves = typename VectorOf<2 * lanes, std::uint16_t>::Type;
};

// The plain way, for a set that has no better. `S` is that set.
template <class S>
struct LaneByLane {
  SNUG_INLINE static auto load_bytes(const std::byte* from) {
    typename S::Words words;
    for (int i = 0; i < S::lanes; ++i) words[i] = std::to_integer<std::uint32_t>(from[i]);
    return words;
  }
};

template <class S>
using Words = typename S::Words;
template <class S>
using Ints = typename S::Ints;
template <class S>
using Floats = typename S::Floats;
template <class S>
using Octets = typename VectorOf<4 * S::lanes, std::uint8_t>::Type;
template <class S>
using Shorts = typename VectorOf<4 * S::lanes, std::int16_t>::Type;

template <class S, typename V>
SNUG_INLINE V load(const void* from) {
  V vector;
  std::memcpy(&vector, from, sizeof vector);
  return vector;
}

template <class S>
SNUG_INLINE void store(float* to, Floats<S> vector) {
  std::memcpy(to, &vector, sizeof vector);
}

template <class S>
SNUG_INLINE Words<S> load_halves(const void* from) {
  return __builtin_convertvector(load<S, typename S::Halves>(from), Words<S>);
}

template <class S>
SNUG_INLINE Words<S> repeat_word(const void* from) {
  return Words<S>{} + load<S, std::uint32_t>(from);
}

inline constexpr int no_byte = 128;

// Makes each word of these four of its own bytes.
template <class S>
SNUG_INLINE Words<S> pick_bytes(Words<S> words, unsigned first, unsigned second, unsigned third, unsigned fourth) {
  struct Starts {
    std::uint32_t of_word[S::lanes];
  };
  static constexpr Starts starts = [] {
    Starts all{};
    for (int i = 0; i < S::lanes; ++i) all.of_word[i] = i % 4 * 0x04040404U;
    return all;
  }();
  return S::shuffle(words, load<S, Words<S>>(&starts) + (first | second << 8 | third << 16 | fourth << 24));
}

// Two signed bytes of each word, as its 16-bit halves.
template <class S>
SNUG_INLINE Words<S> signed_pair(Words<S> words, unsigned first, unsigned second) {
  return reinterpret_cast<Words<S>>(
      reinterpret_cast<Shorts<S>>(pick_bytes<S>(words, no_byte, first, no_byte, second)) >> 8);
}

template <class S>
SNUG_INLINE Words<S> subtract_from_bytes(Words<S> words, std::uint8_t amount) {
  return reinterpret_cast<Words<S>>(reinterpret_cast<Octets<S>>(words) - amount);
}

template <class S>
SNUG_INLINE Floats<S> repeat(float value) {
  return value - Floats<S>{};  // unlike an addition, this keeps -0 and so compiles to a bare broadcast
}

template <class S>
SNUG_INLINE Floats<S> to_floats(Words<S> integers) {
  return __builtin_convertvector(reinterpret_cast<Ints<S>>(integers), Floats<S>);
}

// Within 3 parts in ten million. Exactly 1 at 0, and exactly 0 below -87. Several go step by step together, since one
// alone is a longer chain than a processor looks ahead.
template <class S, int count>
SNUG_INLINE void exponentiate(Floats<S> (&powers)[count]) {
  const Floats<S> rounder = repeat<S>(0x1.8p23F);
  Floats<S> rests[count];
  Floats<S> series[count];
  SNUG_UNROLL
  for (int i = 0; i < count; ++i) {
    const Floats<S> x = powers[i] > 88.0F ? repeat<S>(88.0F) : powers[i];
    const Floats<S> shifted = S::fma(x, repeat<S>(1.44269504F), rounder);
    const Floats<S> twos = shifted - rounder;
    const Words<S> wanted = ~reinterpret_cast<Words<S>>(x < -87.0F);
    const Floats<S> rest = S::fma(twos, repeat<S>(2.12194440e-4F), S::fma(twos, repeat<S>(-0.693359375F), x));
    rests[i] = reinterpret_cast<Floats<S>>(reinterpret_cast<Words<S>>(rest) & wanted);
    powers[i] = reinterpret_cast<Floats<S>>((reinterpret_cast<Words<S>>(shifted) + 127) << 23 & wanted);
    series[i] = repeat<S>(1.0F / 720);
  }
  constexpr float terms[] = {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F};
  SNUG_UNROLL
  for (int i = 0; i < 6 * count; ++i) {
    Floats<S>& sum = series[i % count];
    sum = S::pin(S::fma(sum, rests[i % count], repeat<S>(terms[i / count])));
  }
  SNUG_UNROLL
  for (int i = 0; i < count; ++i) powers[i] *= series[i];
}

template <class S>
SNUG_INLINE Floats<S> exp(Floats<S> power) {
  Floats<S> one[] = {power};
  exponentiate<S>(one);
  return one[0];
}

// Within 2 parts in ten million of 1.
template <class S>
SNUG_INLINE Floats<S> tanh(Floats<S> x) {
  return 1.0F - 2.0F / (1.0F + exp<S>(x + x));
}

// Covers [first, end) with calls of `run<size>(start)`, in tiles of `size` and then of its halves.
template <int size, class Run>
SNUG_INLINE void for_tiles(int first, int end, const Run& run) {
  for (; end - first >= size; first += size) run.template operator()<size>(first);
  if constexpr (size > 1) for_tiles<size / 2>(first, end, run);
}

}  // namespace snug::cpu
