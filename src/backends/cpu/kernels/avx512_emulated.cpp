// The AVX-512 VNNI kernels on SIMDe, so that they are tested on processors that have only AVX2.
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512/broadcast.h>
#include <simde/x86/avx512/dpbusd.h>
#include <simde/x86/avx512/fmadd.h>
#include <simde/x86/avx512/madd.h>
#include <simde/x86/avx512/permutex2var.h>
#include <simde/x86/avx512/shuffle.h>

namespace {

// Debian 12's SIMDe lacks these two.
simde__m512 widen_halves(__m256i halves) {
  simde__m512_private floats;
  floats.m256[0] = _mm256_cvtph_ps(_mm256_castsi256_si128(halves));
  floats.m256[1] = _mm256_cvtph_ps(_mm256_extracti128_si256(halves, 1));
  return simde__m512_from_private(floats);
}

simde__m512i widen_bytes(__m128i bytes) {
  simde__m512i_private words;
  words.m256i[0] = _mm256_cvtepu8_epi32(bytes);
  words.m256i[1] = _mm256_cvtepu8_epi32(_mm_srli_si128(bytes, 8));
  return simde__m512i_from_private(words);
}

struct Emulated;

}  // namespace

#undef _mm512_cvtph_ps
#define _mm512_cvtph_ps widen_halves
#undef _mm512_cvtepu8_epi32
#define _mm512_cvtepu8_epi32 widen_bytes
#undef _mm512_madd_epi16  // its alias there takes the wrong number of arguments
#define _mm512_madd_epi16 simde_mm512_madd_epi16
#define SNUG_UNROLL  // with either, it would take minutes to build
#define SNUG_INLINE inline
#include "backends/cpu/kernels/avx512_vnni.h"

namespace snug::cpu {

extern const Kernels emulated_avx512_kernels;
constexpr Kernels emulated_avx512_kernels = make_kernels<Avx512Vnni<Emulated>>("AVX-512 VNNI on SIMDe");

}  // namespace snug::cpu
