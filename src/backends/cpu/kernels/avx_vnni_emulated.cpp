// The AVX-VNNI kernels on SIMDe, so that they are tested on processors that have only AVX2.
#include <simde/x86/avx512/dpbusd.h>

#define SNUG_UNROLL  // with either, it would take long to build
#define SNUG_INLINE inline
#include "backends/cpu/kernels/avx_vnni.h"

namespace snug::cpu {
namespace {

struct Emulated {
  static __m256i dpbusd(__m256i sum, __m256i weights, __m256i inputs) {
    return simde_mm256_dpbusd_epi32(sum, weights, inputs);
  }
};

}  // namespace

const Kernels& emulated_avx_vnni_kernels() {
  static const Kernels kernels = with_integers_of<AvxVnni<Emulated>>("AVX-VNNI on SIMDe", avx2_kernels);
  return kernels;
}

}  // namespace snug::cpu
