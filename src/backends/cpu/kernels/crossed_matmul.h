// Many inputs times weights that fill a byte, on a narrow set. In 16 bits, Winograd's inner product takes one
// multiplication for two products, exactly: (w0 + x2) * (w2 + x0) = w0 * x0 + w2 * x2 + w0 * w2 + x0 * x2, of which the
// last two terms are known beforehand. The sums may wrap around on the way.
#pragma once

#include "backends/cpu/kernels/tile.h"

namespace snug::cpu {

template <class S, class Type>
class CrossedWeights {
  using How = Scheme<S, Type>;
  static constexpr int steps = How::format.weights / 4;

 public:
  // A group's scale goes into its weights.
  void unpack(PackedChunk<S, Type> from, int blocks, UnpackedFactors<S, Type>& factors) {
    for_each_run_of(from, blocks, factors, [&](int block, int first_step, int part, const Words<S>* quants) {
      Words<S> start = first_step == 0 ? Words<S>{} : starts_[block][part];
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) {
        const auto scale = reinterpret_cast<Shorts<S>>(factors.scale((first_step + i) / How::group_steps, part));
        const auto widened = [&](int first) {
          return reinterpret_cast<Words<S>>(reinterpret_cast<Shorts<S>>(signed_pair<S>(quants[i], first, first + 1)) *
                                            scale);
        };
        auto& pairs = pairs_[block][first_step + i][part];
        pairs = {widened(0), widened(2)};
        start -= S::dot_pairs(pairs[0], pairs[1]);
      }
      starts_[block][part] = start;
    });
  }

  template <int count>
  [[gnu::noinline, gnu::flatten]] void multiply(const UnpackedFactors<S, Type>& factors, const ChunkPlace& chunk,
                                                const PanelJob& job, int first) const {
    const TileInputs<S, Type, count> tile(chunk, job, first);
    alignas(64) std::int16_t wide[count][chunk_columns];
    for (int column = 0; column < chunk.blocks * How::format.weights; column += 32) {
      SNUG_UNROLL
      for (int i = 0; i < count * 16 / S::lanes; ++i) {
        const int at = column + i / count * 2 * S::lanes;
        const Words<S> shorts = S::widen(tile.inputs[i % count]->quants + at);
        std::memcpy(&wide[i % count][at], &shorts, sizeof shorts);
      }
    }
    for (int block = 0; block < (How::scaled ? 1 : chunk.blocks); ++block) {
      Words<S> totals[count][S::parts];
      tile.each([&](int input, int part) {
        totals[input][part] = starts_[block][part] - repeat_word<S>(&tile.inputs[input]->crosses[block]);
      });
      _Pragma("GCC unroll 1") for (int run = 0; run < steps / 8; ++run) {
        tile.template prefetch_share<32>(block + run);
        SNUG_UNROLL
        for (int i = 0; i < 8; ++i) add_step(pairs_[block][8 * run + i], &wide[0][32 * (block + run) + 4 * i], totals);
      }
      tile.add_results(factors, block, totals);
    }
  }

 private:
  using Pairs = std::array<Words<S>, 2>;

  template <int count>
  SNUG_INLINE static void add_step(const Pairs (&weights)[S::parts], const std::int16_t* inputs,
                                   Words<S> (&totals)[count][S::parts]) {
    SNUG_UNROLL
    for (int input = 0; input < count; ++input, inputs += chunk_columns) {
      const Words<S> first = repeat_word<S>(inputs);
      const Words<S> last = repeat_word<S>(inputs + 2);
      SNUG_UNROLL
      for (int part = 0; part < S::parts; ++part) {
        totals[input][part] = S::dot_crossed(totals[input][part], weights[part][0], last, weights[part][1], first);
      }
    }
  }

  Pairs pairs_[How::blocks][steps][S::parts];
  Words<S> starts_[How::blocks][S::parts];
};

}  // namespace snug::cpu
