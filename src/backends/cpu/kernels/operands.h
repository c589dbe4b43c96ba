// A chunk of a quantised panel in the form that `dot` takes: decoded as it is used, or once for many inputs.
#pragma once

#include <bit>
#include <type_traits>

#include "backends/cpu/kernels/formats.h"
#include "backends/cpu/kernels/grid_quants.h"
#include "backends/cpu/kernels/quantize.h"

namespace snug::cpu {

// How many steps, each of two products, a 16-bit sum can take.
constexpr int narrow_steps(int largest_weight, int most) {
  while (most * 2 * largest_weight * 127 > 32767) most /= 2;
  return most;
}

// How an instruction set sums a type's products exactly.
template <class S, class Type>
struct Scheme {
  static constexpr Format format = Type::format;
  static constexpr bool narrow = S::dot_kind == DotKind::narrow;
  static constexpr bool scaled = format.weights == chunk_columns;
  static constexpr int blocks = chunk_columns / format.weights;  // in a chunk
  static constexpr int groups = format.weights / format.group;   // in a block
  static constexpr int group_steps = format.group / 4;
  static constexpr int block_bytes = format.bytes() * panel_rows;
  static constexpr int zero = zero_for<S>(format);

  // Two products of whole unsigned bytes would overflow a narrow sum, so the weights hand their signs to the inputs.
  static constexpr bool lends_signs = narrow && format.top == 255;

  // A sum takes this many steps before it is widened.
  static constexpr int run_steps =
      narrow ? narrow_steps(format.zero != 0 ? format.zero : format.top, group_steps) : group_steps;

  // A sum starts from the seed times 2 to this power.
  static constexpr bool seeded = zero != 0 && S::dot_kind != DotKind::wide_signed;
  static constexpr int seed_shift = std::countr_zero(static_cast<unsigned>(zero));
  static_assert(!seeded || run_steps == group_steps);

  static constexpr bool from_grid = requires { Type::grid; };
  static constexpr bool has_signs = requires { Type::largest_level; };

  using Chunk = std::conditional_t<scaled, ChunkBy256, ChunkBy32>;
};

// A narrow sum's scale stands in both halves of the lane.
template <class S, bool is_signed = false>
SNUG_INLINE Words<S> as_scale(GroupByte<S> scale) {
  constexpr bool narrow = S::dot_kind == DotKind::narrow;
  const auto [bytes, i] = scale;
  if constexpr (!is_signed) return pick_bytes<S>(bytes, i, no_byte, narrow ? i : no_byte, no_byte);
  if constexpr (narrow) return signed_pair<S>(bytes, i, i);
  return reinterpret_cast<Words<S>>(reinterpret_cast<Ints<S>>(bytes << (24 - 8 * i)) >> 24);
}

template <class S>
SNUG_INLINE Words<S> unit_scale() {
  return Words<S>{} + (S::dot_kind == DotKind::narrow ? 0x00010001U : 1U);
}

// Serves as quants, and as factors.
template <class S, class Type>
struct PackedChunk {
  using How = Scheme<S, Type>;
  static constexpr bool packed = true;

  const std::byte* chunk;

  SNUG_INLINE Block<S> block_of(int block, int part) const {
    return block_at<S, Type>(chunk + block * How::block_bytes, part);
  }

  // The same, unknown to the compiler, which would otherwise keep words for their later use by copying them.
  SNUG_INLINE PackedChunk afresh() const {
    PackedChunk same = *this;
    asm volatile("" : "+r"(same.chunk));
    return same;
  }

  SNUG_INLINE Words<S> at(int block, int step, int part) const {
    return for_dot(Type::quants(block_of(block, part), step));
  }

  SNUG_INLINE static Words<S> for_dot(Words<S> quants) {
    return S::dot_kind == DotKind::wide_signed ? subtract_from_bytes<S>(quants, How::zero) : quants;
  }

  SNUG_INLINE Words<S> scale(int group, int part) const {
    if constexpr (How::scaled) return as_scale<S, How::format.signed_scales>(Type::scale(block_of(0, part), group));
    return unit_scale<S>();
  }

  SNUG_INLINE Words<S> min_pair(int pair, int part) const {
    const auto [bytes, i] = Type::min(block_of(0, part), 2 * pair);
    return pick_bytes<S>(bytes, i, no_byte, i + 1, no_byte);
  }

  SNUG_INLINE Floats<S> d(int block, int part) const {
    if constexpr (requires { Type::d(block_of(block, part)); }) return Type::d(block_of(block, part));
    return block_of(block, part).f16(0);
  }
  SNUG_INLINE Floats<S> m(int block, int part) const {
    if constexpr (requires { Type::m(block_of(block, part)); }) return Type::m(block_of(block, part));
    return block_of(block, part).f16(1);
  }
};

// What the integer sums of a chunk are multiplied with.
template <class S, class Type>
class UnpackedFactors {
  using How = Scheme<S, Type>;

 public:
  static constexpr bool packed = false;

  // But for a grid's scales, which come with its quants.
  SNUG_INLINE void unpack(PackedChunk<S, Type> from, int blocks) {
    for (int block = 0; block < blocks; ++block) {
      SNUG_UNROLL
      for (int part = 0; part < S::parts; ++part) unpack_block(from, block, part);
    }
  }

  SNUG_INLINE void set_scale(int group, int part, Words<S> scale) { scales_[group][part] = as_scale<S>({scale, 0}); }

  SNUG_INLINE Words<S> scale(int group, int part) const { return How::scaled ? scales_[group][part] : unit_scale<S>(); }
  SNUG_INLINE Words<S> min_pair(int pair, int part) const { return min_pairs_[pair][part]; }
  SNUG_INLINE Floats<S> d(int block, int part) const { return d_[block][part]; }
  SNUG_INLINE Floats<S> m(int block, int part) const { return m_[block][part]; }

 private:
  SNUG_INLINE void unpack_block(PackedChunk<S, Type> from, int block, int part) {
    if constexpr (How::scaled && !How::from_grid) {
      SNUG_UNROLL
      for (int group = 0; group < How::groups; ++group) scales_[group][part] = from.scale(group, part);
    }
    if constexpr (How::scaled && How::format.has_min) {
      SNUG_UNROLL
      for (int pair = 0; pair < How::groups / 2; ++pair) min_pairs_[pair][part] = from.min_pair(pair, part);
    }
    d_[block][part] = from.d(block, part);
    if constexpr (How::format.has_min) m_[block][part] = from.m(block, part);
  }

  Words<S> scales_[How::groups][S::parts];
  Words<S> min_pairs_[(How::groups + 1) / 2][S::parts];
  Floats<S> d_[How::blocks][S::parts];
  Floats<S> m_[How::blocks][S::parts];
};

// The bit of each of a step's four quants in `signs`, and those bits alone.
template <class S>
SNUG_INLINE std::array<Octets<S>, 2> sign_bits(Words<S> signs, int step) {
  const Words<S> bits = Words<S>{} + (0x08040201U << (step % 2 * 4));
  const Words<S> repeated = pick_bytes<S>(signs, step / 2, step / 2, step / 2, step / 2);
  return {reinterpret_cast<Octets<S>>(repeated & bits), reinterpret_cast<Octets<S>>(bits)};
}

// Bytes that are negative where the quant is, and never 0.
template <class S>
SNUG_INLINE Words<S> sign_bytes(Words<S> signs, int step) {
  const auto rest = reinterpret_cast<Octets<S>>(Words<S>{} + (step % 2 == 0 ? 0x787c7e7fU : 0x01406070U));
  return reinterpret_cast<Words<S>>(sign_bits<S>(signs, step)[0] + rest);
}

// Calls `visit(block, first_step, part, quants)` for each eight steps of a chunk, as `dot` takes them.
template <class S, class Type, class Visit>
SNUG_INLINE void for_each_run_of(PackedChunk<S, Type> from, int blocks, UnpackedFactors<S, Type>& /*factors*/,
                                 const Visit& visit) {
  using How = Scheme<S, Type>;
  constexpr int period_runs = How::format.period / 32;
  const unsigned runs = blocks * How::format.weights / 32U;
  _Pragma("GCC unroll 1") for (unsigned first = 0; first < runs; first += period_runs) {
    SNUG_UNROLL
    for (int i = 0; i < period_runs * S::parts; ++i) {
      const int run = static_cast<int>(first & -period_runs & 7) + i / S::parts;
      const int block = How::scaled ? 0 : run;
      const int first_step = How::scaled ? 8 * run : 0;
      const auto fresh = from.afresh();
      Words<S> quants[8];
      SNUG_UNROLL
      for (int step = 0; step < 8; ++step) quants[step] = fresh.at(block, first_step + step, i % S::parts);
      visit(block, first_step, i % S::parts, quants);
    }
  }
}

template <class S, class Type, class Visit>
SNUG_INLINE void for_each_run_of(PackedChunk<S, Type> from, int /*blocks*/, UnpackedFactors<S, Type>& factors,
                                 const Visit& visit) requires Scheme<S, Type>::from_grid {
  using How = Scheme<S, Type>;
  const GridQuants<S, Type, How::zero> grid(from.chunk);
  _Pragma("GCC unroll 1") for (int i = 0; i < 8 * S::parts; ++i) {
    const int run = i / S::parts;
    const int part = i % S::parts;
    DecodedRun<S> decoded = grid.decode(run, part);
    SNUG_UNROLL
    for (int step = 0; step < 8; ++step) {
      auto bytes = reinterpret_cast<Octets<S>>(decoded.quants[step]);
      if constexpr (How::has_signs) {
        const auto [set, all] = sign_bits<S>(decoded.signs, step);
        bytes = set == all ? static_cast<std::uint8_t>(2 * How::zero) - bytes : bytes;
      }
      decoded.quants[step] = from.for_dot(reinterpret_cast<Words<S>>(bytes));
    }
    for (int half = 0; half < 2; ++half) factors.set_scale(2 * run + half, part, decoded.scales[half]);
    visit(0, 8 * run, part, decoded.quants);
  }
}

template <class S>
concept DotsSquares = requires(Words<S> words) {
  S::dot_square(words, words, words);
};

template <class S, class Type>
class UnpackedQuants {
  using How = Scheme<S, Type>;

 public:
  static constexpr bool packed = false;

  // For squares, each two steps become the first two rows of both, and then the last two.
  void unpack(PackedChunk<S, Type> from, int blocks, UnpackedFactors<S, Type>& factors) {
    for_each_run_of(from, blocks, factors, [&](int block, int first_step, int part, const Words<S>* quants) {
      SNUG_UNROLL
      for (int i = 0; i < 8; ++i) {
        Words<S>& to = quants_[block][first_step + i][part];
        if constexpr (DotsSquares<S>) {
          to = i % 2 == 0 ? __builtin_shufflevector(quants[i], quants[i + 1], 0, 4, 1, 5)
                          : __builtin_shufflevector(quants[i - 1], quants[i], 2, 6, 3, 7);
        } else {
          to = quants[i];
        }
      }
    });
  }

  SNUG_INLINE const UnpackedQuants& afresh() const { return *this; }
  SNUG_INLINE Words<S> at(int block, int step, int part) const { return quants_[block][step][part]; }

 private:
  Words<S> quants_[How::blocks][How::format.weights / 4][S::parts];
};

}  // namespace snug::cpu
