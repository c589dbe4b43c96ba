// Floating-point weights times floating-point inputs, a column after the other.
#pragma once

#include "backends/cpu/kernels/formats.h"

namespace snug::cpu {

struct FloatPanels {
  const std::byte* first;
  std::size_t stride;
  int columns;
  const std::byte* ahead = first + prefetch_distance;
};

// Adds `panels` panels times `count` inputs to `sums`, in which an input's results lie side by side.
template <class S, class Type, int count, int panels, bool prefetching>
SNUG_INLINE void multiply_float_tile(FloatPanels weights, const float* const* inputs, float* sums, int sums_stride) {
  constexpr int column_bytes = Type::format.bytes() * panel_rows;
  constexpr int vectors = panels * S::parts;
  Floats<S> tile[count][vectors];
  SNUG_UNROLL
  for (int i = 0; i < count * vectors; ++i) {
    tile[i / vectors][i % vectors] = load<S, Floats<S>>(sums + i / vectors * sums_stride + i % vectors * S::lanes);
  }
  for (int column = 0; column < weights.columns; ++column) {
    const std::byte* at = weights.first + static_cast<std::ptrdiff_t>(column) * column_bytes;
    SNUG_UNROLL
    for (int vector = 0; vector < vectors; ++vector) {
      const std::byte* panel = at + vector / S::parts * weights.stride;
      if (prefetching && vector % S::parts == 0) prefetch<S, column_bytes>(weights.ahead + (panel - weights.first));
      const Floats<S> weight = Type::weight(block_at<S, Type>(panel, vector % S::parts));
      SNUG_UNROLL
      for (int i = 0; i < count; ++i) tile[i][vector] = S::fma(weight, repeat<S>(inputs[i][column]), tile[i][vector]);
    }
  }
  SNUG_UNROLL
  for (int i = 0; i < count * vectors; ++i) {
    store<S>(sums + i / vectors * sums_stride + i % vectors * S::lanes, tile[i / vectors][i % vectors]);
  }
}

template <class S, class Type>
void multiply_floats(const PanelJob& job) {
  for_tiles<S::tile>(0, job.count, [&]<int count>(int first) {
    const float* inputs[count];
    for (int i = 0; i < count; ++i)
      inputs[i] = reinterpret_cast<const float*>(job.inputs[first + i]) + job.first_column;
    multiply_float_tile<S, Type, count, 1, true>({job.panel, 0, job.columns, job.ahead}, inputs,
                                                 job.sums + first * panel_rows, panel_rows);
  });
}

}  // namespace snug::cpu
