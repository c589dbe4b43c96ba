#include "backends/cpu/kernels/avx_vnni.h"

namespace snug::cpu {
namespace {

struct Native {
  SNUG_INLINE static __m256i dpbusd(__m256i sum, __m256i weights, __m256i inputs) {
    return _mm256_dpbusd_avx_epi32(sum, weights, inputs);
  }
};

}  // namespace

const Kernels& avx_vnni_kernels() {
  static const Kernels kernels = with_integers_of<AvxVnni<Native>>("AVX-VNNI", avx2_kernels);
  return kernels;
}

}  // namespace snug::cpu
