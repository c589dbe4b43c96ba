// Floating-point weights times floating-point inputs, a column after the other.
#pragma once

#include "backends/cpu/kernels/formats.h"

namespace snug::cpu {

// A source of weights has:
//
//   step                                  how many columns it gives at once. It can be read up to a whole step
//   at(panel, part, column, offset)       the weights of `column + offset`, where `column` is a multiple of the step
//   prefetch_at(panel, column)            once for each step
template <class S, class Type, bool prefetching = true>
struct FloatPanels {
  static constexpr int column_bytes = Type::format.bytes() * panel_rows;
  static constexpr int step = 1;

  const std::byte* first;
  std::size_t stride;
  const std::byte* ahead = first;

  SNUG_INLINE std::ptrdiff_t place(int panel, int column) const {
    return panel * stride + static_cast<std::ptrdiff_t>(column) * column_bytes;
  }
  SNUG_INLINE Floats<S> at(int panel, int part, int column, int /*offset*/) const {
    return Type::weight(block_at<S, Type>(first + place(panel, column), part));
  }
  SNUG_INLINE void prefetch_at(int panel, int column) const {
    if constexpr (prefetching) prefetch<S, column_bytes>(ahead + place(panel, column));
  }
};

// Adds `panels` panels times `count` inputs to `sums`, in which an input's results lie side by side.
template <class S, int count, int panels, class Source>
SNUG_INLINE void multiply_float_tile(const Source& source, int first_panel, int columns, const float* const* inputs,
                                     float* sums, int sums_stride) {
  constexpr int vectors = panels * S::parts;
  const Source weights = source;
  Floats<S> tile[count][vectors];
  SNUG_UNROLL
  for (int i = 0; i < count * vectors; ++i) {
    tile[i / vectors][i % vectors] = load<S, Floats<S>>(sums + i / vectors * sums_stride + i % vectors * S::lanes);
  }
  _Pragma("GCC unroll 2") for (int column = 0; column < columns; column += Source::step) {
    SNUG_UNROLL
    for (int panel = 0; panel < panels; ++panel) weights.prefetch_at(first_panel + panel, column);
    SNUG_UNROLL
    for (int i = 0; i < Source::step * vectors; ++i) {
      const int offset = i / vectors;
      const int vector = i % vectors;
      const Floats<S> weight = weights.at(first_panel + vector / S::parts, vector % S::parts, column, offset);
      SNUG_UNROLL
      for (int input = 0; input < count; ++input) {
        tile[input][vector] = S::fma(weight, repeat<S>(inputs[input][column + offset]), tile[input][vector]);
      }
    }
  }
  SNUG_UNROLL
  for (int i = 0; i < count * vectors; ++i) {
    store<S>(sums + i / vectors * sums_stride + i % vectors * S::lanes, tile[i / vectors][i % vectors]);
  }
}

// Some inputs that lie `stride` floats apart in `sums`.
struct FloatInputs {
  const float* const* inputs;
  int count;
  float* sums;
  int stride;
};

// Few inputs take several panels at once, so that there are enough chains of sums to keep the processor busy.
template <class S, class Source>
[[gnu::noinline, gnu::flatten]] void multiply_panels(const Source& weights, int panels, int columns,
                                                     const FloatInputs& all) {
  for_tiles<S::tile>(0, all.count, [&]<int count>(int first) {
    constexpr int widest = S::tile / count < 2 ? 1 : 2;
    for_tiles<widest>(0, panels, [&]<int width>(int panel) {
      multiply_float_tile<S, count, width>(weights, panel, columns, all.inputs + first,
                                           all.sums + first * all.stride + panel * panel_rows, all.stride);
    });
  });
}

// How many floats `multiply_widening` has room for.
inline constexpr int widened_numbers = 2048;

template <class S>
constexpr bool widens(int inputs) {
  return inputs > 2 * S::tile;
}

// The same sums, for which many inputs share the weights' conversion to floats.
template <class S, class Source>
SNUG_INLINE void multiply_widening(const Source& weights, int panels, int columns, const FloatInputs& all) {
  if (!widens<S>(all.count)) return multiply_panels<S>(weights, panels, columns, all);
  alignas(64) float numbers[widened_numbers];
  float* next = numbers;
  for (int panel = 0; panel < panels; ++panel) {
    for (int column = 0; column < columns; column += Source::step) {
      weights.prefetch_at(panel, column);
      SNUG_UNROLL
      for (int i = 0; i < Source::step * S::parts; ++i, next += S::lanes) {
        store<S>(next, weights.at(panel, i % S::parts, column, i / S::parts));
      }
    }
  }
  const FloatPanels<S, F32, false> widened{reinterpret_cast<const std::byte*>(numbers),
                                           sizeof(float) * (next - numbers) / panels};
  multiply_panels<S>(widened, panels, columns, all);
}

template <class S, class Type>
void multiply_floats(const PanelJob& job) {
  using Source = FloatPanels<S, Type>;
  const int span = widens<S>(job.count) ? widened_numbers / panel_rows : job.columns;
  for (int column = 0; column < job.columns; column += span) {
    const float* inputs[max_panel_inputs];
    for (int i = 0; i < job.count; ++i)
      inputs[i] = reinterpret_cast<const float*>(job.inputs[i]) + job.first_column + column;
    const Source weights{job.panel + column * Source::column_bytes, 0, job.ahead + column * Source::column_bytes};
    multiply_widening<S>(weights, 1, job.columns - column < span ? job.columns - column : span,
                         {inputs, job.count, job.sums, panel_rows});
  }
}

}  // namespace snug::cpu
