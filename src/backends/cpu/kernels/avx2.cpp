#include "backends/cpu/kernels/avx2.h"

namespace snug::cpu {
namespace {
struct Plain;
}

constexpr Kernels avx2_kernels = make_kernels<Avx2<Plain>>("AVX2");

}  // namespace snug::cpu
