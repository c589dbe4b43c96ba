#pragma once

#include <immintrin.h>

#include "backends/cpu/kernels/make_kernels.h"

namespace snug::cpu {

// `Origin` keeps apart the code of the files that build on it.
template <class Origin>
struct Avx2 : Vectors<8> {
  static constexpr int tile = 4;
  static constexpr DotKind dot_kind = DotKind::narrow;

  SNUG_INLINE static __m256i raw(Words words) { return reinterpret_cast<__m256i>(words); }

  SNUG_INLINE static Words dot(Words sum, Words weights, Words inputs) {
    using Shorts = VectorOf<32, std::uint16_t>::Type;
    const auto products = reinterpret_cast<Shorts>(_mm256_maddubs_epi16(raw(weights), raw(inputs)));
    return reinterpret_cast<Words>(reinterpret_cast<Shorts>(sum) + products);
  }

  SNUG_INLINE static Words pin(Words words) {
    asm volatile("" : "+x"(words));
    return words;
  }

  SNUG_INLINE static Words dot_pairs(Words a, Words b) {
    return reinterpret_cast<Words>(_mm256_madd_epi16(raw(a), raw(b)));
  }

  SNUG_INLINE static Words look_up(const std::uint8_t* table, Words indices) {
    const __m256i both = _mm256_broadcastsi128_si256(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
    return reinterpret_cast<Words>(_mm256_shuffle_epi8(both, raw(indices)));
  }

  template <std::size_t size>
  SNUG_INLINE static Words look_up_pairs(const std::uint16_t* table, Words indices) {
    const auto* words = reinterpret_cast<const int*>(table);
    const auto low = reinterpret_cast<Words>(_mm256_i32gather_epi32(words, raw(indices & 0xffffU), 2));
    const auto high = reinterpret_cast<Words>(_mm256_i32gather_epi32(words, raw(indices >> 16), 2));
    return (low & 0xffffU) | high << 16;
  }

  SNUG_INLINE static Words load_bytes(const std::byte* from) {
    return reinterpret_cast<Words>(_mm256_cvtepu8_epi32(_mm_loadl_epi64(reinterpret_cast<const __m128i*>(from))));
  }

  SNUG_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

  SNUG_INLINE static Floats load_f16(const std::byte* from) {
    return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from)));
  }
};

}  // namespace snug::cpu
