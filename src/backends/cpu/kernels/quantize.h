// Activations as 8-bit integers, with the sums that spare the matrix loops the weights' zeros and mins.
#pragma once

#include "backends/cpu/kernels/simd.h"

namespace snug::cpu {

// A seed is what `dot` would give for a group with weights of -1. A sum that starts from zero * seed has the weights'
// zero taken off; a narrow one may wrap around on the way, since only its final value has to fit.
// A cross is the inputs' own term in crossed_matmul.h, which only narrow sets need.

struct alignas(64) ChunkBy32 {
  std::int8_t quants[chunk_columns];
  std::uint32_t seeds[8];
  float scales[8];
  float sums[8];  // scaled
  std::int32_t crosses[8];
};

struct alignas(64) ChunkBy256 {
  std::int8_t quants[chunk_columns];
  std::uint32_t seeds[16];
  float scale;
  std::int16_t sums_of_32[8];
  std::int16_t sums_of_16[16];
  std::int32_t crosses[1];
};

static_assert(sizeof(ChunkBy32) == chunk_bytes && sizeof(ChunkBy256) == chunk_bytes);

// Returns the scale. Written as plain loops, which the compiler vectorises for `S`.
template <class S, int count>
SNUG_INLINE float round_to_bytes(const float* __restrict values, std::int8_t* __restrict quants) {
  std::int32_t largest_bits = 0;
  for (int i = 0; i < count; ++i) {
    const std::int32_t bits = load<S, std::int32_t>(values + i) & 0x7fffffff;
    largest_bits = bits > largest_bits ? bits : largest_bits;
  }
  const auto largest = load<S, float>(&largest_bits);
  const float inverse = largest > 1e-30F ? 127 / largest : 0;
  for (int i = 0; i < count; ++i) {
    const float shifted = values[i] * inverse + 0x1.8p23F;  // leaves the nearest integer in the low bits
    quants[i] = static_cast<std::int8_t>(load<S, std::int32_t>(&shifted));
  }
  return largest / 127;
}

// The sums of the first two and of the last two bytes of each word.
struct PairSums {
  int first = 0;
  int last = 0;
};

template <class S>
SNUG_INLINE PairSums sum_16(const std::int8_t* quants) {
  using SignedShorts = VectorOf<16, std::int16_t>::Type;
  using UnsignedShorts = VectorOf<16, std::uint16_t>::Type;
  const auto pairs = load<S, UnsignedShorts>(quants);
  SignedShorts sums = (reinterpret_cast<SignedShorts>(pairs << 8) >> 8) + (reinterpret_cast<SignedShorts>(pairs) >> 8);
  sums += __builtin_shufflevector(sums, sums, 4, 5, 6, 7, 4, 5, 6, 7);
  sums += __builtin_shufflevector(sums, sums, 2, 3, 2, 3, 2, 3, 2, 3);
  return {sums[0], sums[1]};
}

template <class S>
SNUG_INLINE std::uint32_t seed_of(int first, int last) {
  if constexpr (S::dot_kind != DotKind::narrow) return static_cast<std::uint32_t>(-first - last);
  return (static_cast<std::uint32_t>(-first) & 0xffffU) | static_cast<std::uint32_t>(-last) << 16;
}

template <class S, int count>
SNUG_INLINE std::int32_t cross_of(const std::int8_t* quants) {
  Words<S> sums = {};
  for (int i = 0; i < count; i += 4 * S::lanes) {
    Words<S> bytes = {};
    __builtin_memcpy(&bytes, quants + i, count < 4 * S::lanes ? count : 4 * S::lanes);
    sums += S::dot_pairs(signed_pair<S>(bytes, 0, 1), signed_pair<S>(bytes, 2, 3));
  }
  std::uint32_t sum = 0;
  for (int lane = 0; lane < S::lanes; ++lane) sum += sums[lane];
  return static_cast<std::int32_t>(sum);
}

template <class S>
void quantize_by_32(const float* row, int columns, std::byte* chunks, std::size_t chunk_stride) {
  for (int block = 0; block < columns / 32; ++block) {
    auto& chunk = *reinterpret_cast<ChunkBy32*>(chunks + block / 8 * chunk_stride);
    const int index = block % 8;
    std::int8_t* quants = chunk.quants + 32 * index;
    const float scale = round_to_bytes<S, 32>(row + 32 * block, quants);
    const PairSums low = sum_16<S>(quants);
    const PairSums high = sum_16<S>(quants + 16);
    chunk.scales[index] = scale;
    chunk.seeds[index] = seed_of<S>(low.first + high.first, low.last + high.last);
    chunk.sums[index] = scale * static_cast<float>(low.first + high.first + low.last + high.last);
    if constexpr (S::dot_kind == DotKind::narrow) chunk.crosses[index] = cross_of<S, 32>(quants);
  }
}

template <class S>
void quantize_by_256(const float* row, int columns, std::byte* chunks, std::size_t chunk_stride) {
  for (int block = 0; block < columns / 256; ++block) {
    auto& chunk = *reinterpret_cast<ChunkBy256*>(chunks + block * chunk_stride);
    chunk.scale = round_to_bytes<S, 256>(row + 256 * block, chunk.quants);
    if constexpr (S::dot_kind == DotKind::narrow) chunk.crosses[0] = cross_of<S, 256>(chunk.quants);
    for (int group = 0; group < 16; ++group) {
      const PairSums sums = sum_16<S>(chunk.quants + 16 * group);
      chunk.seeds[group] = seed_of<S>(sums.first, sums.last);
      chunk.sums_of_16[group] = static_cast<std::int16_t>(sums.first + sums.last);
    }
    for (int group = 0; group < 8; ++group) {
      chunk.sums_of_32[group] =
          static_cast<std::int16_t>(chunk.sums_of_16[2 * group] + chunk.sums_of_16[2 * group + 1]);
    }
  }
}

}  // namespace snug::cpu
