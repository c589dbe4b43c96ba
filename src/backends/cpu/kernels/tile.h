// What all ways to multiply a chunk have in common: its inputs, the prefetch, and the step from integers to floats.
#pragma once

#include "backends/cpu/kernels/operands.h"

namespace snug::cpu {

// A chunk of a panel, and where the inputs have theirs.
struct ChunkPlace {
  const std::byte* weights;
  const std::byte* ahead;
  int blocks;
  std::size_t input_offset;
};

// Some inputs' parts of a chunk, and their sums.
template <class S, class Type, int count>
struct TileInputs {
  using Chunk = typename Scheme<S, Type>::Chunk;
  using Sums = Words<S>[count][S::parts];

  SNUG_INLINE TileInputs(const ChunkPlace& chunk, const PanelJob& job, int first)
      : results(job.sums + first * panel_rows), ahead(chunk.ahead), leads(first == 0) {
    SNUG_UNROLL
    for (int i = 0; i < count; ++i)
      inputs[i] = reinterpret_cast<const Chunk*>(job.inputs[first + i] + chunk.input_offset);
  }

  template <class Visit>
  SNUG_INLINE static void each(const Visit& visit) {
    SNUG_UNROLL
    for (int input = 0; input < count; ++input) {
      SNUG_UNROLL
      for (int part = 0; part < S::parts; ++part) visit(input, part);
    }
  }

  // Of the next chunk's bytes, as many as these columns have.
  template <int columns, bool always = false>
  SNUG_INLINE void prefetch_share(int index) const {
    constexpr int share = Scheme<S, Type>::block_bytes * columns / Type::format.weights;
    if (always || leads) prefetch<S, share>(ahead + index * share);
  }

  // `totals` are the sums of a block's scaled quants times the inputs'.
  template <class Factors>
  SNUG_INLINE void add_results(const Factors& factors, int block, const Sums& totals) const {
    each([&](int input, int part) {
      float* result = results + input * panel_rows + part * S::lanes;
      store<S>(result, add(factors, block, part, *inputs[input], to_floats<S>(totals[input][part]),
                           load<S, Floats<S>>(result)));
    });
  }

  template <class Factors>
  SNUG_INLINE static Floats<S> add(const Factors& factors, int block, int part, const ChunkBy32& input, Floats<S> total,
                                   Floats<S> sum) {
    sum = S::fma(total, factors.d(block, part) * input.scales[block], sum);
    if constexpr (Type::format.has_min) sum = S::fma(factors.m(block, part), repeat<S>(input.sums[block]), sum);
    return sum;
  }

  template <class Factors>
  SNUG_INLINE static Floats<S> add(const Factors& factors, int /*block*/, int part, const ChunkBy256& input,
                                   Floats<S> total, Floats<S> sum) {
    Floats<S> product = total * factors.d(0, part);
    if constexpr (Type::format.has_min) {
      const std::int16_t* sums = Type::format.group == 16 ? input.sums_of_16 : input.sums_of_32;
      Words<S> mins = {};
      SNUG_UNROLL
      for (int pair = 0; pair < Scheme<S, Type>::groups / 2; ++pair) {
        const Words<S> pair_sums = repeat_word<S>(sums + 2 * pair);
        if constexpr (requires { S::add_pairs(mins, mins, mins); }) {
          mins = S::add_pairs(mins, factors.min_pair(pair, part), pair_sums);
        } else {
          mins += S::dot_pairs(factors.min_pair(pair, part), pair_sums);
        }
      }
      product = S::fma(-to_floats<S>(mins), factors.m(0, part), product);
    }
    return S::fma(product, repeat<S>(input.scale), sum);
  }

  const Chunk* inputs[count];
  float* results;
  const std::byte* ahead;
  bool leads;
};

}  // namespace snug::cpu
