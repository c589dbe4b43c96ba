#include <immintrin.h>
// after the intrinsics
#include "backends/cpu/kernels/avx512_vnni.h"

namespace snug::cpu {
namespace {
struct Native;
}

const Kernels& avx512_vnni_kernels() {
  static const Kernels kernels = with_integers_of<Avx512Vnni<Native>>("AVX-512 VNNI", avx512_kernels);
  return kernels;
}

}  // namespace snug::cpu
