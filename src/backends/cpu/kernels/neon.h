#pragma once

#include <arm_neon.h>

#include "backends/cpu/kernels/make_kernels.h"

namespace snug::cpu {

// `Origin` keeps apart the code of the files that build on it.
template <class Origin>
struct Neon : Vectors<4>, LaneByLane<Neon<Origin>> {
  static constexpr int tile = 4;
  static constexpr DotKind dot_kind = DotKind::wide_signed;

  SNUG_INLINE static Words dot(Words sum, Words weights, Words inputs) {
    return vreinterpretq_u32_s32(
        vdotq_s32(vreinterpretq_s32_u32(sum), vreinterpretq_s8_u32(weights), vreinterpretq_s8_u32(inputs)));
  }

  template <class Vector>
  SNUG_INLINE static Vector pin(Vector vector) {
    asm volatile("" : "+w"(vector));
    return vector;
  }

  SNUG_INLINE static Words dot_pairs(Words a, Words b) {
    const int16x8_t x = vreinterpretq_s16_u32(a);
    const int16x8_t y = vreinterpretq_s16_u32(b);
    return vreinterpretq_u32_s32(vpaddq_s32(vmull_s16(vget_low_s16(x), vget_low_s16(y)), vmull_high_s16(x, y)));
  }

  SNUG_INLINE static Words shuffle(Words bytes, Words indices) {
    return vreinterpretq_u32_u8(vqtbl1q_u8(vreinterpretq_u8_u32(bytes), vreinterpretq_u8_u32(indices)));
  }

  SNUG_INLINE static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  SNUG_INLINE static Floats load_f16(const std::byte* from) {
    return vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(reinterpret_cast<const std::uint8_t*>(from))));
  }
};

}  // namespace snug::cpu
