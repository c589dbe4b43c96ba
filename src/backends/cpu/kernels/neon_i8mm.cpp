#include "backends/cpu/kernels/neon.h"

namespace snug::cpu {
namespace {

struct I8mm : Neon<I8mm> {
  // Each operand is two runs of eight bytes, and the sums are the first input's with both rows, and then the second's.
  SNUG_INLINE static Words dot_square(Words sums, Words inputs, Words weights) {
    return vreinterpretq_u32_s32(
        vmmlaq_s32(vreinterpretq_s32_u32(sums), vreinterpretq_s8_u32(inputs), vreinterpretq_s8_u32(weights)));
  }
};

}  // namespace

const Kernels& neon_i8mm_kernels() {
  static const Kernels kernels = with_integers_of<I8mm>("NEON i8mm", neon_kernels);
  return kernels;
}

}  // namespace snug::cpu
