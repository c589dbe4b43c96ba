#pragma once

#include "backends/cpu/kernels/avx2.h"

namespace snug::cpu {

// `Instruction` has the one that AVX-VNNI adds, or a stand-in for a test on a processor without it.
template <class Instruction>
struct AvxVnni : Avx2<Instruction> {
  using typename Avx2<Instruction>::Words;
  using Avx2<Instruction>::raw;

  static constexpr DotKind dot_kind = DotKind::wide;

  SNUG_INLINE static Words dot(Words sum, Words weights, Words inputs) {
    return reinterpret_cast<Words>(Instruction::dpbusd(raw(sum), raw(weights), raw(inputs)));
  }
};

}  // namespace snug::cpu
