// Quantised weights times sixteen inputs at once, in tile registers. The integer sums are those of quantized_matmul.h
// and become floats in the same way, so the two give the same bits.
#pragma once

#include "backends/cpu/kernels/tile.h"
#include "backends/cpu/kernels/tile_registers.h"

namespace snug::cpu {

// Up to sixteen inputs' parts of a chunk.
template <class S, class Chunk>
struct InputRows {
  using Spare = Words<S>[tile_rows][chunk_bytes / sizeof(Words<S>)];

  InputRows() = default;

  // A tile's rows must lie evenly. Where the inputs do not, their quants are copied to `spare`.
  SNUG_INLINE InputRows(const PanelJob& job, const ChunkPlace& chunk, int first, bool in_line, Spare& spare)
      : inputs(job.inputs + first),
        offset(chunk.input_offset),
        results(job.sums + first * panel_rows),
        count(job.count - first < tile_rows ? job.count - first : tile_rows),
        quants(inputs[0] + offset) {
    if (in_line && count == tile_rows) return;
    for (int row = 0; row < count; ++row) {
      SNUG_UNROLL
      for (int i = 0; i < 4; ++i) spare[row][i] = S::pin(load<S, Words<S>>(inputs[row] + offset + 64 * i));
    }
    quants = reinterpret_cast<const std::byte*>(spare);
  }

  SNUG_INLINE const Chunk& operator[](int row) const { return *reinterpret_cast<const Chunk*>(inputs[row] + offset); }

  const std::byte* const* inputs = nullptr;
  std::size_t offset = 0;
  float* results = nullptr;
  int count = 0;
  const std::byte* quants = nullptr;  // `chunk_bytes` apart
};

// Blocks of 32 have a float scale each, so each is a product of its own.
template <class S, class Type>
class TiledBlocks {
  using How = Scheme<S, Type>;

 public:
  using Registers = TileRegisters<32>;
  using Rows = InputRows<S, ChunkBy32>;
  using Totals = Words<S>[How::blocks][tile_rows];

  SNUG_INLINE void unpack(const ChunkPlace& chunk) {
    const PackedChunk<S, Type> packed{chunk.weights};
    blocks_ = chunk.blocks;
    factors_.unpack(packed, blocks_);
    for_each_run_of(packed, blocks_, factors_, [&](int block, int /*step*/, int /*part*/, const Words<S>* quants) {
      prefetch<S, How::block_bytes>(chunk.ahead + block * How::block_bytes);
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) weights_[block][i] = subtract_from_bytes<S>(quants[i], How::zero);
    });
  }

  // Calls `between(quarter)` while the tile unit is at work. Blocks past the chunk's end give sums that nobody reads.
  template <class Between>
  SNUG_INLINE void multiply(const Rows& rows, Totals& totals, const Between& between) const {
    for (int block = 0; block < How::blocks; block += 4) {
      multiply_block<0>(rows, block);
      multiply_block<1>(rows, block + 1);
      between(block / 2);
      Registers::store<0>(totals[block]);
      Registers::store<1>(totals[block + 1]);
      multiply_block<2>(rows, block + 2);
      multiply_block<3>(rows, block + 3);
      between(block / 2 + 1);
      Registers::store<2>(totals[block + 2]);
      Registers::store<3>(totals[block + 3]);
    }
  }

  SNUG_INLINE Floats<S> add(const Totals& totals, int row, const ChunkBy32& input, Floats<S> sum) const {
    const auto add_block = [&](int block) {
      sum = TileInputs<S, Type, 1>::add(factors_, block, 0, input, to_floats<S>(totals[block][row]), sum);
    };
    if (blocks_ == How::blocks) {
      SNUG_UNROLL
      for (int block = 0; block < How::blocks; ++block) add_block(block);
    } else {
      for (int block = 0; block < blocks_; ++block) add_block(block);
    }
    return sum;
  }

 private:
  template <int tile>
  SNUG_INLINE void multiply_block(const Rows& rows, int block) const {
    Registers::clear<tile>();
    Registers::load<4 + tile % 2>(rows.quants + 32 * block, chunk_bytes);
    Registers::load<6 + tile % 2>(weights_[block]);
    Registers::multiply<tile, 4 + tile % 2, 6 + tile % 2>();
  }

  Words<S> weights_[How::blocks][8];
  UnpackedFactors<S, Type> factors_;
  int blocks_;
};

// In a block of 256 the groups' scales are integers. They are multiplied into the weights, which then take two digits
// of a byte each, so that the whole block is two products.
template <class S, class Type>
class TiledDigits {
  using How = Scheme<S, Type>;

 public:
  using Registers = TileRegisters<64>;
  using Rows = InputRows<S, ChunkBy256>;
  using Totals = Words<S>[2][tile_rows];

  SNUG_INLINE void unpack(const ChunkPlace& chunk) {
    const PackedChunk<S, Type> packed{chunk.weights};
    factors_.unpack(packed, 1);
    for_each_run_of(packed, 1, factors_, [&](int /*block*/, int first_step, int /*part*/, const Words<S>* quants) {
      prefetch<S, How::block_bytes / 8>(chunk.ahead + first_step / 8 * (How::block_bytes / 8));
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) {
        const Words<S> scale = factors_.scale(first_step / How::group_steps + i / How::group_steps, 0);
        split(quants[i], scale, low_[first_step + i], high_[first_step + i]);
      }
    });
  }

  template <class Between>
  SNUG_INLINE void multiply(const Rows& rows, Totals& totals, const Between& between) const {
    Registers::clear<0>();
    Registers::clear<1>();
    for (int quarter = 0; quarter < 4; quarter += 2) {
      multiply_quarter<4>(rows, quarter);
      between(quarter);
      multiply_quarter<5>(rows, quarter + 1);
      between(quarter + 1);
    }
    Registers::store<0>(totals[0]);
    Registers::store<1>(totals[1]);
  }

  SNUG_INLINE Floats<S> add(const Totals& totals, int row, const ChunkBy256& input, Floats<S> sum) const {
    const Words<S> total = totals[0][row] + (totals[1][row] << (by_nibbles ? 4 : 8));
    return TileInputs<S, Type, 1>::add(factors_, 0, 0, input, to_floats<S>(total), sum);
  }

 private:
  // A nibble times a nibble stays within its byte.
  static constexpr bool by_nibbles = How::format.top <= 15 && How::zero == 0 && !How::format.signed_scales;

  SNUG_INLINE static void split(Words<S> quants, Words<S> scale, Words<S>& low, Words<S>& high) {
    using Pairs = typename VectorOf<4 * S::lanes, std::uint16_t>::Type;
    const auto pairs = reinterpret_cast<Pairs>(quants);
    const auto factor = reinterpret_cast<Pairs>(pick_bytes<S>(scale, 0, 1, 0, 1));
    if constexpr (by_nibbles) {
      low = reinterpret_cast<Words<S>>(pairs * (factor & 15));
      high = reinterpret_cast<Words<S>>(pairs * (factor >> 4));
    } else {
      const Pairs offset = factor * std::uint16_t{How::zero};
      const Pairs even = (pairs & 255) * factor - offset;
      const Pairs odd = (pairs >> 8) * factor - offset;
      low = reinterpret_cast<Words<S>>((even & 255) | odd << 8);
      high = reinterpret_cast<Words<S>>(even >> 8 | (odd & 0xff00));
    }
  }

  template <int inputs>
  SNUG_INLINE void multiply_quarter(const Rows& rows, int quarter) const {
    Registers::stream<inputs>(rows.quants + 64 * quarter, chunk_bytes);
    Registers::load<6>(low_ + 16 * quarter);
    Registers::multiply<0, inputs, 6, false>();
    Registers::load<7>(high_ + 16 * quarter);
    Registers::multiply<1, inputs, 7>();
  }

  Words<S> low_[chunk_columns / 4];
  Words<S> high_[chunk_columns / 4];
  UnpackedFactors<S, Type> factors_;
};

// The vector unit turns one tile's sums into floats while the tile unit makes the next one's.
template <class S, class Type>
[[gnu::flatten]] void multiply_on_tiles(const PanelJob& job) {
  using Tiled = std::conditional_t<Scheme<S, Type>::scaled, TiledDigits<S, Type>, TiledBlocks<S, Type>>;
  using Rows = typename Tiled::Rows;
  bool scattered[max_panel_inputs / tile_rows] = {};
  for (int i = 0; i < job.count; ++i) {
    scattered[i / tile_rows] |= i % tile_rows > 0 && job.inputs[i] != job.inputs[i - 1] + chunk_bytes;
  }

  const typename Tiled::Registers registers;
  Tiled weights[2];
  typename Tiled::Totals totals[2];
  typename Rows::Spare spare;
  unsigned tiles = 0;
  Rows waiting{};
  const Tiled* waiting_weights = nullptr;
  const auto finish = [&](int quarter) {
    SNUG_UNROLL
    for (int i = 0; i < 4; ++i) {
      const int row = 4 * quarter + i;
      if (row >= waiting.count) return;
      float* result = waiting.results + row * panel_rows;
      store<S>(result, waiting_weights->add(totals[tiles % 2], row, waiting[row], load<S, Floats<S>>(result)));
    }
  };
  unsigned chunks = 0;
  for_each_chunk<S, Type>(job, [&](const ChunkPlace& chunk) {
    Tiled& own = weights[chunks++ % 2];
    own.unpack(chunk);
    for (int first = 0; first < job.count; first += tile_rows) {
      const Rows rows(job, chunk, first, !scattered[first / tile_rows], spare);
      own.multiply(rows, totals[(tiles + 1) % 2], finish);
      ++tiles;
      waiting = rows;
      waiting_weights = &own;
    }
  });
  for (int quarter = 0; quarter < 4; ++quarter) finish(quarter);
}

}  // namespace snug::cpu
