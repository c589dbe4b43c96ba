#include "backends/cpu/kernels/neon.h"

namespace snug::cpu {
namespace {
struct Plain;
}

constexpr Kernels neon_kernels = make_kernels<Neon<Plain>>("NEON dot-product");

}  // namespace snug::cpu
