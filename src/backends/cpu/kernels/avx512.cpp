#include <immintrin.h>
// after the intrinsics
#include "backends/cpu/kernels/avx512.h"

namespace snug::cpu {
namespace {
struct Native;
}

constexpr Kernels avx512_kernels = make_kernels<Avx512<Native>>("AVX-512");

}  // namespace snug::cpu
