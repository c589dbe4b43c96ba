#pragma once

#include "backends/cpu/kernels/avx512.h"

namespace snug::cpu {

template <class Origin>
struct Avx512Vnni : Avx512<Origin> {
  using typename Avx512<Origin>::Words;
  using Avx512<Origin>::raw;

  static constexpr DotKind dot_kind = DotKind::wide;

  SNUG_INLINE static Words dot(Words sum, Words weights, Words inputs) {
    return reinterpret_cast<Words>(_mm512_dpbusd_epi32(raw(sum), raw(weights), raw(inputs)));
  }

#if defined(__AVX512VNNI__)
  SNUG_INLINE static Words add_pairs(Words sum, Words a, Words b) {
    return reinterpret_cast<Words>(_mm512_dpwssd_epi32(raw(sum), raw(a), raw(b)));
  }
#endif
};

}  // namespace snug::cpu
