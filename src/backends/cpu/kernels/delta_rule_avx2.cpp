#include <immintrin.h>

#include "backends/cpu/kernels/delta_rule.h"

namespace snug::cpu {
namespace {

struct Avx2 : Vectors<8> {
  SNUG_INLINE static Floats fma(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
};

}  // namespace

void delta_rule_avx2(const DeltaJob& job) { delta_rule<Avx2>(job); }

}  // namespace snug::cpu
