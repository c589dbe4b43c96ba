// Quantised weights times quantised inputs. Within a block the sums are exact integers; blocks are added in order.
#pragma once

#include "backends/cpu/kernels/operands.h"

namespace snug::cpu {

// `count` inputs times one chunk of a panel.
template <class S, class Type, int count, class Operands>
struct QuantizedTile {
  using How = Scheme<S, Type>;
  using Sums = Words<S>[count][S::parts];

  const Operands& weights;
  const std::byte* ahead;  // if this tile is the one to prefetch
  const typename How::Chunk* inputs[count];

  template <class Visit>
  SNUG_INLINE static void each(const Visit& visit) {
    SNUG_UNROLL
    for (int input = 0; input < count; ++input) {
      SNUG_UNROLL
      for (int part = 0; part < S::parts; ++part) visit(input, part);
    }
  }

  SNUG_INLINE Words<S> seed(int input, int group) const {
    const Words<S> word = repeat_word<S>(&inputs[input]->seeds[group]);
    using Shorts = typename VectorOf<4 * S::lanes, std::uint16_t>::Type;
    if constexpr (How::narrow) return reinterpret_cast<Words<S>>(reinterpret_cast<Shorts>(word) << How::seed_shift);
    return word << How::seed_shift;
  }

  SNUG_INLINE void add_run(int block, int group, int first_step, Sums& totals) const {
    Sums sums[How::planes] = {};
    if constexpr (How::seeded) each([&](int input, int part) { sums[0][input][part] = seed(input, block + group); });
    SNUG_UNROLL
    for (int i = 0; i < How::run_steps * How::planes; ++i) {
      const int step = first_step + i / How::planes;
      const int plane = i % How::planes;
      Words<S> quants[S::parts];
      SNUG_UNROLL
      for (int part = 0; part < S::parts; ++part) quants[part] = S::pin(weights.quants(block, step, plane, part));
      each([&](int input, int part) {
        const Words<S> bytes = repeat_word<S>(inputs[input]->quants + block * How::format.weights + 4 * step);
        sums[plane][input][part] = S::pin(S::dot(sums[plane][input][part], quants[part], bytes));
      });
    }
    SNUG_UNROLL
    for (int plane = 0; plane < How::planes; ++plane) {
      each([&](int input, int part) {
        const Words<S> sum = sums[plane][input][part];
        const Words<S> scale = weights.scale(group, plane, part);
        totals[input][part] = S::pin(totals[input][part] + (How::narrow ? S::dot_pairs(sum, scale) : sum * scale));
      });
    }
  }

  SNUG_INLINE void add_group(int block, int group, Sums& totals) const {
    constexpr int share = How::block_bytes / How::groups;
    if (Operands::packed || ahead != nullptr) prefetch<S, share>(ahead + (block + group) * share);
    SNUG_UNROLL
    for (int step = 0; step < How::group_steps; step += How::run_steps) {
      add_run(block, group, group * How::group_steps + step, totals);
    }
  }

  SNUG_INLINE Floats<S> add_scaled(int input, int part, Floats<S> total, Floats<S> sum) const {
    Floats<S> product = total * weights.d(0, part);
    if constexpr (How::format.has_min) {
      const std::int16_t* sums = How::format.group == 16 ? inputs[input]->sums_of_16 : inputs[input]->sums_of_32;
      Words<S> mins = {};
      SNUG_UNROLL
      for (int pair = 0; pair < How::groups / 2; ++pair) {
        mins += S::dot_pairs(weights.min_pair(pair, part), repeat_word<S>(sums + 2 * pair));
      }
      product = S::fma(-to_floats<S>(mins), weights.m(0, part), product);
    }
    return S::fma(product, repeat<S>(inputs[input]->scale), sum);
  }

  SNUG_INLINE Floats<S> add_plain(int block, int input, int part, Floats<S> total, Floats<S> sum) const {
    sum = S::fma(total, weights.d(block, part) * inputs[input]->scales[block], sum);
    if constexpr (How::format.has_min) sum = S::fma(weights.m(block, part), repeat<S>(inputs[input]->sums[block]), sum);
    return sum;
  }

  SNUG_INLINE void add_block(int block, float* __restrict results) const {
    Sums totals = {};
    if constexpr (Operands::packed) {
      SNUG_UNROLL  // decoding needs constant shifts
          for (int group = 0; group < How::groups; ++group) add_group(block, group, totals);
    } else {
      _Pragma("GCC unroll 1") for (int group = 0; group < How::groups; ++group) add_group(block, group, totals);
    }
    each([&](int input, int part) {
      float* result = results + input * panel_rows + part * S::lanes;
      const Floats<S> total = to_floats<S>(totals[input][part]);
      if constexpr (How::scaled) {
        store<S>(result, add_scaled(input, part, total, load<S, Floats<S>>(result)));
      } else {
        store<S>(result, add_plain(block, input, part, total, load<S, Floats<S>>(result)));
      }
    });
  }
};

// A chunk of a panel, and where the inputs have theirs.
struct ChunkPlace {
  const std::byte* weights;
  const std::byte* ahead;
  int blocks;
  std::size_t input_offset;
};

template <class S, class Type, int count, class Operands>
[[gnu::flatten]] void multiply_tile(const Operands& weights, ChunkPlace chunk, const PanelJob& job, int first) {
  using How = Scheme<S, Type>;
  QuantizedTile<S, Type, count, Operands> tile{weights, first == 0 ? chunk.ahead : nullptr, {}};
  SNUG_UNROLL
  for (int i = 0; i < count; ++i) {
    tile.inputs[i] = reinterpret_cast<const typename How::Chunk*>(job.inputs[first + i] + chunk.input_offset);
  }
  float* results = job.sums + first * panel_rows;
  for (int block = 0; block < (How::scaled ? 1 : chunk.blocks); ++block) tile.add_block(block, results);
}

template <class S, class Type>
void multiply_quantized(const PanelJob& job) {
  using How = Scheme<S, Type>;
  UnpackedOperands<S, Type> unpacked;
  ChunkPlace chunk{job.panel, job.ahead, 0, job.first_column / chunk_columns * job.chunk_stride};
  for (int left = job.columns / How::format.weights; left > 0; left -= How::blocks) {
    chunk.blocks = left < How::blocks ? left : How::blocks;
    const PackedOperands<S, Type> packed{chunk.weights};
    if (job.count == 1 && !How::from_grid) {
      if constexpr (!How::from_grid) multiply_tile<S, Type, 1>(packed, chunk, job, 0);
    } else {
      unpacked.unpack(packed, chunk.blocks);
      for_tiles<S::tile / How::planes>(
          0, job.count, [&]<int count>(int first) { multiply_tile<S, Type, count>(unpacked, chunk, job, first); });
    }
    chunk.weights += chunk.blocks * How::block_bytes;
    chunk.ahead += chunk.blocks * How::block_bytes;
    chunk.input_offset += job.chunk_stride;
  }
}

}  // namespace snug::cpu
