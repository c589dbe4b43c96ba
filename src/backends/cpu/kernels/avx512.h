// The includer brings the intrinsics: the compiler's, or SIMDe's for a test on a processor without them.
#pragma once

#include "backends/cpu/kernels/make_kernels.h"

namespace snug::cpu {

// `Origin` keeps the two builds' code apart.
template <class Origin>
struct Avx512 : Vectors<16> {
  static constexpr int tile = 8;
  static constexpr DotKind dot_kind = DotKind::wide;

  SNUG_INLINE static __m512i raw(Words words) { return reinterpret_cast<__m512i>(words); }

  SNUG_INLINE static Words dot(Words sum, Words weights, Words inputs) {
    return reinterpret_cast<Words>(_mm512_dpbusd_epi32(raw(sum), raw(weights), raw(inputs)));
  }

  SNUG_INLINE static Words pin(Words words) {
#if defined(__AVX512F__)
    asm volatile("" : "+v"(words));
#endif
    return words;
  }

  SNUG_INLINE static Words dot_pairs(Words a, Words b) {
    return reinterpret_cast<Words>(_mm512_madd_epi16(raw(a), raw(b)));
  }

  SNUG_INLINE static Words look_up(const std::uint8_t* table, Words indices) {
    const __m512i all = _mm512_broadcast_i32x4(_mm_loadu_si128(reinterpret_cast<const __m128i*>(table)));
    return reinterpret_cast<Words>(_mm512_shuffle_epi8(all, raw(indices)));
  }

  SNUG_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

  SNUG_INLINE static Floats load_f16(const std::byte* from) {
    return _mm512_cvtph_ps(_mm256_loadu_si256(reinterpret_cast<const __m256i*>(from)));
  }
};

}  // namespace snug::cpu
