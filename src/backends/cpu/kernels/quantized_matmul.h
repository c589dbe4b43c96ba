// Quantised weights times quantised inputs. Within a block the sums are exact integers, so that any way to them gives
// the same result; blocks are added in order.
#pragma once

#include "backends/cpu/kernels/crossed_matmul.h"

namespace snug::cpu {

// `count` inputs times one chunk of a panel.
template <class S, class Type, int count, class Quants, class Factors>
struct QuantizedTile : TileInputs<S, Type, count> {
  using How = Scheme<S, Type>;
  using Base = TileInputs<S, Type, count>;
  using Base::each;
  using Base::inputs;
  using typename Base::Sums;

  const Quants& quants;
  const Factors& factors;

  SNUG_INLINE Words<S> seed(int input, int group) const {
    const Words<S> word = repeat_word<S>(&inputs[input]->seeds[group]);
    using Unsigned = typename VectorOf<4 * S::lanes, std::uint16_t>::Type;
    if constexpr (How::narrow) return reinterpret_cast<Words<S>>(reinterpret_cast<Unsigned>(word) << How::seed_shift);
    return word << How::seed_shift;
  }

  SNUG_INLINE const std::int8_t* bytes_at(int input, int block, int step) const {
    return inputs[input]->quants + block * How::format.weights + 4 * step;
  }

  SNUG_INLINE void sum_run(int block, int group, int first_step, Sums& sums) const {
    if constexpr (How::seeded) each([&](int input, int part) { sums[input][part] = seed(input, block + group); });
    const auto& fresh = quants.afresh();
    SNUG_UNROLL
    for (int i = 0; i < How::run_steps; ++i) {
      Words<S> weights[S::parts];
      SNUG_UNROLL
      for (int part = 0; part < S::parts; ++part) {
        weights[part] = fresh.at(block, first_step + i, part);
        if constexpr (!How::narrow) weights[part] = S::pin(weights[part]);
      }
      each([&](int input, int part) {
        const Words<S> bytes = repeat_word<S>(bytes_at(input, block, first_step + i));
        Words<S>& sum = sums[input][part];
        if constexpr (How::lends_signs) {
          sum = S::dot(S::with_signs(weights[part], weights[part]), S::with_signs(bytes, weights[part]));
        } else if constexpr (How::narrow) {
          sum = i == 0 && !How::seeded ? S::dot(weights[part], bytes) : S::dot(sum, weights[part], bytes);
        } else {
          sum = S::pin(S::dot(sum, weights[part], bytes));
        }
      });
    }
  }

  // Two inputs times two rows at once. A lone input is its own partner.
  SNUG_INLINE void sum_run(int block, int /*group*/, int first_step, Sums& sums) const
      requires(DotsSquares<S> && !Quants::packed) {
    using Longs = typename VectorOf<4 * S::lanes, std::uint64_t>::Type;
    SNUG_UNROLL
    for (int input = 0; input < count; input += 2) {
      const int partner = count > 1 ? input + 1 : input;
      Words<S> squares[2][S::parts] = {};
      SNUG_UNROLL
      for (int step = first_step; step < first_step + How::run_steps; step += 2) {
        const auto both = reinterpret_cast<Words<S>>(Longs{load<S, std::uint64_t>(bytes_at(input, block, step)),
                                                           load<S, std::uint64_t>(bytes_at(partner, block, step))});
        SNUG_UNROLL
        for (int i = 0; i < 2 * S::parts; ++i) {
          Words<S>& square = squares[i % 2][i / 2];
          square = S::dot_square(square, both, quants.at(block, step + i % 2, i / 2));
        }
      }
      SNUG_UNROLL
      for (int part = 0; part < S::parts; ++part) {
        sums[input][part] = __builtin_shufflevector(squares[0][part], squares[1][part], 0, 1, 4, 5);
        sums[partner][part] = __builtin_shufflevector(squares[0][part], squares[1][part], 2, 3, 6, 7);
      }
    }
  }

  SNUG_INLINE void add_group(int block, int group, Sums& totals) const {
    this->template prefetch_share<How::format.group, Quants::packed>(block + group);
    SNUG_UNROLL
    for (int step = 0; step < How::group_steps; step += How::run_steps) {
      Sums sums = {};
      sum_run(block, group, group * How::group_steps + step, sums);
      each([&](int input, int part) {
        const Words<S> scale = factors.scale(group, part);
        const Words<S> sum = How::narrow ? S::dot_pairs(sums[input][part], scale) : sums[input][part] * scale;
        totals[input][part] += sum;
        if constexpr (!How::narrow || count < 4) totals[input][part] = S::pin(totals[input][part]);
      });
    }
  }

  SNUG_INLINE void add_block(int block) const {
    // Decoding needs constant shifts.
    constexpr int together =
        Factors::packed ? How::groups : (Quants::packed ? How::format.period / How::format.group : 1);
    Sums totals = {};
    _Pragma("GCC unroll 1") for (unsigned first = 0; first < How::groups; first += together) {
      SNUG_UNROLL
      for (int i = 0; i < together; ++i) add_group(block, static_cast<int>(first & -together & 15) + i, totals);
    }
    this->add_results(factors, block, totals);
  }
};

template <int count, class S, class Type, class Quants>
[[gnu::noinline, gnu::flatten]] void multiply_tile(const Quants& quants, const UnpackedFactors<S, Type>& factors,
                                                   const ChunkPlace& chunk, const PanelJob& job, int first) {
  const std::conditional_t<Quants::packed, Quants, const Quants&> own = quants;
  const QuantizedTile<S, Type, count, Quants, UnpackedFactors<S, Type>> tile{{chunk, job, first}, own, factors};
  for (int block = 0; block < (Scheme<S, Type>::scaled ? 1 : chunk.blocks); ++block) tile.add_block(block);
}

// Calls `visit(chunk)` for each of the job's.
template <class S, class Type, class Visit>
SNUG_INLINE void for_each_chunk(const PanelJob& job, const Visit& visit) {
  using How = Scheme<S, Type>;
  ChunkPlace chunk{job.panel, job.ahead, 0, job.first_column / chunk_columns * job.chunk_stride};
  for (int left = job.columns / How::format.weights; left > 0; left -= How::blocks) {
    chunk.blocks = How::scaled || left > How::blocks ? How::blocks : left;
    visit(chunk);
    chunk.weights += How::blocks * How::block_bytes;
    chunk.ahead += How::blocks * How::block_bytes;
    chunk.input_offset += job.chunk_stride;
  }
}

template <class S, class Type>
SNUG_INLINE void multiply_one(const ChunkPlace& chunk, const PanelJob& job, int input) {
  using Packed = PackedChunk<S, Type>;
  const Packed packed{chunk.weights};
  const QuantizedTile<S, Type, 1, Packed, Packed> tile{{chunk, job, input}, packed, packed};
  for (int block = 0; block < chunk.blocks; ++block) tile.add_block(block);
}

// A narrow set takes a grid's levels as they are, and gives their signs to the input.
template <class S, class Type>
SNUG_INLINE void multiply_one(const ChunkPlace& chunk, const PanelJob& job,
                              int input) requires Scheme<S, Type>::from_grid {
  using How = Scheme<S, Type>;
  constexpr int zero = How::has_signs ? 0 : How::zero;
  constexpr int run_steps = [] {
    if constexpr (How::has_signs) return narrow_steps(Type::largest_level, How::group_steps);
    return How::group_steps;
  }();
  using Packed = PackedChunk<S, Type>;
  const Packed packed{chunk.weights};
  const QuantizedTile<S, Type, 1, Packed, Packed> tile{{chunk, job, input}, packed, packed};
  const GridQuants<S, Type, zero> grid(chunk.weights);
  Words<S> totals[1][S::parts] = {};
  _Pragma("GCC unroll 1") for (int run = 0; run < 8; ++run) {
    tile.template prefetch_share<32, true>(run);
    SNUG_UNROLL
    for (int part = 0; part < S::parts; ++part) {
      const DecodedRun<S> decoded = grid.decode(run, part);
      Words<S> sum = {};
      SNUG_UNROLL
      for (int step = 0; step < 8; ++step) {
        const int half = step / How::group_steps;
        Words<S> bytes = repeat_word<S>(tile.bytes_at(0, 0, 8 * run + step));
        if constexpr (How::has_signs) bytes = S::with_signs(bytes, sign_bytes<S>(decoded.signs, step));
        if (step % run_steps != 0) {
          sum = S::dot(sum, decoded.quants[step], bytes);
        } else if constexpr (zero != 0) {
          sum = S::dot(tile.seed(0, 2 * run + half), decoded.quants[step], bytes);
        } else {
          sum = S::dot(decoded.quants[step], bytes);
        }
        if ((step + 1) % run_steps == 0) totals[0][part] += S::dot_pairs(sum, as_scale<S>({decoded.scales[half], 0}));
      }
    }
  }
  tile.add_results(packed, 0, totals);
}

template <class S, class Type>
[[gnu::noinline, gnu::flatten]] void multiply_alone(const PanelJob& job, int input) {
  for_each_chunk<S, Type>(job, [&](const ChunkPlace& chunk) { multiply_one<S, Type>(chunk, job, input); });
}

// Few inputs decode the quants as they go, and many share one decoding.
template <class S, class Type>
class ChunkMultiplier {
  using How = Scheme<S, Type>;

 public:
  // Whether an odd input is better left to `multiply_alone`.
  static constexpr bool leaves_odd_one(int count) { return !How::from_grid || (How::narrow && count == 1); }

  SNUG_INLINE void run(const ChunkPlace& chunk, const PanelJob& job, int count) {
    const PackedChunk<S, Type> packed{chunk.weights};
    factors_.unpack(packed, chunk.blocks);
    int first = 0;
    if (How::from_grid || count >= worth_unpacking) {
      unpacked_.unpack(packed, chunk.blocks, factors_);
      for (; first + S::tile <= count; first += S::tile) run_unpacked<S::tile>(chunk, job, first);
    }
    for_tiles<How::lends_signs && !How::from_grid ? 2 : 4>(first, count, [&]<int size>(int from) {
      if constexpr (How::from_grid) {
        run_unpacked<size>(chunk, job, from);
      } else if constexpr (size > 1) {
        multiply_tile<size>(packed, factors_, chunk, job, from);
      }
    });
  }

 private:
  static constexpr int worth_unpacking = How::lends_signs ? 8 : 12;

  template <int count>
  SNUG_INLINE void run_unpacked(const ChunkPlace& chunk, const PanelJob& job, int first) const {
    if constexpr (How::lends_signs) {
      unpacked_.template multiply<count>(factors_, chunk, job, first);
    } else {
      multiply_tile<count>(unpacked_, factors_, chunk, job, first);
    }
  }

  UnpackedFactors<S, Type> factors_;
  std::conditional_t<How::lends_signs, CrossedWeights<S, Type>, UnpackedQuants<S, Type>> unpacked_;
};

template <class S, class Type>
void multiply_quantized(const PanelJob& job) {
  using How = Scheme<S, Type>;
  const int together = job.count - (ChunkMultiplier<S, Type>::leaves_odd_one(job.count) ? job.count % 2 : 0);
  if (together > 0) {
    ChunkMultiplier<S, Type> multiplier;
    for_each_chunk<S, Type>(job, [&](const ChunkPlace& chunk) { multiplier.run(chunk, job, together); });
  }
  if constexpr (!How::from_grid || How::narrow) {
    if (together < job.count) multiply_alone<S, Type>(job, together);
  }
}

}  // namespace snug::cpu
