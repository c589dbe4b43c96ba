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

  // Spelled out, since between sums of one width and `pin` of another the compiler adds a move to each.
  SNUG_INLINE static Words dot(Words sum, Words weights, Words inputs) {
    Words products;
    asm volatile("vpmaddubsw %3, %2, %1\n\tvpaddw %1, %0, %0" : "+x"(sum), "=x"(products) : "x"(weights), "x"(inputs));
    return sum;
  }

  SNUG_INLINE static Words dot(Words weights, Words inputs) {
    Words products;
    asm volatile("vpmaddubsw %2, %1, %0" : "=x"(products) : "x"(weights), "x"(inputs));
    return products;
  }

  // Adds dot_pairs(a + b, c + d).
  SNUG_INLINE static Words dot_crossed(Words sum, const Words& a, Words b, const Words& c, Words d) {
    Words left;
    Words right;
    asm volatile("vpaddw %3, %4, %1\n\tvpaddw %5, %6, %2\n\tvpmaddwd %1, %2, %1\n\tvpaddd %1, %0, %0"
                 : "+x"(sum), "=&x"(left), "=x"(right)
                 : "m"(a), "x"(b), "m"(c), "x"(d));
    return sum;
  }

  SNUG_INLINE static Words with_signs(Words bytes, Words signs) {
    return reinterpret_cast<Words>(_mm256_sign_epi8(raw(bytes), raw(signs)));
  }

  SNUG_INLINE static Words widen(const std::int8_t* from) {
    return reinterpret_cast<Words>(_mm256_cvtepi8_epi16(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))));
  }

  template <class Vector>
  SNUG_INLINE static Vector pin(Vector vector) {
    asm volatile("" : "+x"(vector));
    return vector;
  }

  SNUG_INLINE static Words dot_pairs(Words a, Words b) {
    return reinterpret_cast<Words>(_mm256_madd_epi16(raw(a), raw(b)));
  }

  SNUG_INLINE static Words shuffle(Words bytes, Words indices) {
    return reinterpret_cast<Words>(_mm256_shuffle_epi8(raw(bytes), raw(indices)));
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
