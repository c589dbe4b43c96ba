// The includer brings the intrinsics: the compiler's, or SIMDe's for a test on a processor without them.
#pragma once

#include "backends/cpu/kernels/make_kernels.h"

namespace snug::cpu {

// `Origin` keeps apart the code of the files that build on it.
template <class Origin>
struct Avx512 : Vectors<16> {
  static constexpr int tile = 8;
  static constexpr DotKind dot_kind = DotKind::narrow;

  SNUG_INLINE static __m512i raw(Words words) { return reinterpret_cast<__m512i>(words); }

  // Spelled out for the same reason as in Avx2.
  SNUG_INLINE static Words dot(Words sum, Words weights, Words inputs) {
    Words products;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+v"(sum), "=v"(products) : "v"(weights), "v"(inputs));
    return sum;
  }

  SNUG_INLINE static Words dot(Words weights, Words inputs) {
    Words products;
    asm volatile("vpmaddubsw %2, %1, %0" : "=v"(products) : "v"(weights), "v"(inputs));
    return products;
  }

  SNUG_INLINE static Words dot_crossed(Words sum, Words a, Words b, Words c, Words d) {
    Words left;
    Words right;
    asm volatile("vpaddw %3, %4, %1\n\tvpaddw %5, %6, %2\n\tvpmaddwd %1, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+v"(sum), "=&v"(left), "=v"(right)
                 : "v"(a), "v"(b), "v"(c), "v"(d));
    return sum;
  }

  // A sign of 0 leaves its byte, where AVX2 clears it: the weight that it stands for is 0 anyway.
  SNUG_INLINE static Words with_signs(Words bytes, Words signs) {
    return reinterpret_cast<Words>(
        _mm512_mask_sub_epi8(raw(bytes), _mm512_movepi8_mask(raw(signs)), __m512i{}, raw(bytes)));
  }

  SNUG_INLINE static Words widen(const std::int8_t* from) {
    return reinterpret_cast<Words>(_mm512_cvtepi8_epi16(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from))));
  }

  template <class Vector>
  SNUG_INLINE static Vector pin(Vector vector) {
#if defined(__AVX512F__)
    asm volatile("" : "+v"(vector));
#endif
    return vector;
  }

  SNUG_INLINE static Words dot_pairs(Words a, Words b) {
    return reinterpret_cast<Words>(_mm512_madd_epi16(raw(a), raw(b)));
  }

  SNUG_INLINE static Words shuffle(Words bytes, Words indices) {
    return reinterpret_cast<Words>(_mm512_shuffle_epi8(raw(bytes), raw(indices)));
  }

  // A tree of permutations, each from 64 entries, is faster than a gather.
  template <std::size_t size>
  SNUG_INLINE static Words look_up_pairs(const std::uint16_t* table, Words indices) {
    if constexpr (size == 64) {
      const auto first = load<Avx512, __m512i>(table);
      const auto second = load<Avx512, __m512i>(table + 32);
      return reinterpret_cast<Words>(_mm512_permutex2var_epi16(first, raw(indices), second));
    } else {
      using Unsigned = VectorOf<64, std::uint16_t>::Type;
      const auto low = reinterpret_cast<Unsigned>(look_up_pairs<size / 2>(table, indices));
      const auto high = reinterpret_cast<Unsigned>(look_up_pairs<size / 2>(table + size / 2, indices));
      return reinterpret_cast<Words>((reinterpret_cast<Unsigned>(indices) & std::uint16_t{size / 2}) == 0 ? low : high);
    }
  }

  SNUG_INLINE static Words load_bytes(const std::byte* from) {
    return reinterpret_cast<Words>(_mm512_cvtepu8_epi32(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }

  SNUG_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  SNUG_INLINE static Floats load_f16(const std::byte* from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }
};

}  // namespace snug::cpu
