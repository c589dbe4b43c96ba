// A chunk of a quantised panel in the form that `dot` takes: decoded as it is used, or once for many inputs.
#pragma once

#include <bit>
#include <type_traits>

#include "backends/cpu/kernels/formats.h"
#include "backends/cpu/kernels/quantize.h"

namespace snug::cpu {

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

  // Whole bytes would overflow narrow sums at once, so their high and low nibbles are summed apart.
  static constexpr int planes = narrow && format.top == 255 ? 2 : 1;

  // How many steps a sum takes before it is widened. Each adds two products to 16 bits.
  static constexpr int magnitude = planes == 2 ? 15 : (format.zero != 0 ? format.zero : format.top);
  static constexpr int run_steps = narrow && group_steps * 2 * magnitude * 127 > 32767 ? group_steps / 2 : group_steps;
  static_assert(!narrow || run_steps * 2 * magnitude * 127 <= 32767);

  // The first plane's sum starts from the seed times 2 to this power.
  static constexpr bool seeded = format.zero != 0 && S::dot_kind != DotKind::wide_signed;
  static constexpr int seed_shift = std::countr_zero(static_cast<unsigned>(format.zero)) - (planes == 2 ? 4 : 0);
  static_assert(!seeded || run_steps == group_steps);

  static constexpr bool from_grid = requires(Block<S> block) { Type::decode(block, 0); };

  using Chunk = std::conditional_t<scaled, ChunkBy256, ChunkBy32>;
};

template <class S, class Type>
struct PackedOperands {
  using How = Scheme<S, Type>;
  static constexpr bool packed = true;

  const std::byte* chunk;

  SNUG_INLINE Block<S> at(int block, int part) const {
    return block_at<S, Type>(chunk + block * How::block_bytes, part);
  }

  SNUG_INLINE Words<S> quants(int block, int step, int plane, int part) const {
    return plane_of(Type::quants(at(block, part), step), plane);
  }

  SNUG_INLINE static Words<S> plane_of(Words<S> bytes, int plane) {
    if constexpr (How::planes == 2) return (plane == 0 ? bytes >> 4 : bytes) & 0x0f0f0f0fU;
    if constexpr (S::dot_kind == DotKind::wide_signed) {
      return reinterpret_cast<Words<S>>(reinterpret_cast<Octets<S>>(bytes) -
                                        static_cast<std::uint8_t>(How::format.zero));
    }
    return bytes;
  }

  SNUG_INLINE Words<S> scale(int group, int plane, int part) const {
    if constexpr (How::scaled) return plane_scale(Type::scale(at(0, part), group), plane);
    return plane_scale(Words<S>{} + 1, plane);
  }

  // A narrow sum's scale stands in both halves of the lane.
  SNUG_INLINE static Words<S> plane_scale(Words<S> scale, int plane) {
    if (How::planes == 2 && plane == 0) scale <<= 4;
    return How::narrow ? (scale & 0xffffU) | scale << 16 : scale;
  }

  SNUG_INLINE Words<S> min_pair(int pair, int part) const {
    return Type::min(at(0, part), 2 * pair) | Type::min(at(0, part), 2 * pair + 1) << 16;
  }

  SNUG_INLINE Floats<S> d(int block, int part) const {
    if constexpr (requires { Type::d(at(block, part)); }) return Type::d(at(block, part));
    return at(block, part).f16(0);
  }
  SNUG_INLINE Floats<S> m(int block, int part) const { return at(block, part).f16(1); }
};

template <class S, class Type>
class UnpackedOperands {
  using How = Scheme<S, Type>;

 public:
  static constexpr bool packed = false;

  void unpack(PackedOperands<S, Type> from, int blocks) {
    for (int block = 0; block < blocks; ++block) {
      for (int part = 0; part < S::parts; ++part) unpack_block(from, block, part);
    }
  }

  SNUG_INLINE Words<S> quants(int block, int step, int plane, int part) const {
    return quants_[block][step][plane][part];
  }
  SNUG_INLINE Words<S> scale(int group, int plane, int part) const {
    return How::scaled ? scales_[group][plane][part] : PackedOperands<S, Type>::plane_scale(Words<S>{} + 1, plane);
  }
  SNUG_INLINE Words<S> min_pair(int pair, int part) const { return min_pairs_[pair][part]; }
  SNUG_INLINE Floats<S> d(int block, int part) const { return d_[block][part]; }
  SNUG_INLINE Floats<S> m(int block, int part) const { return m_[block][part]; }

 private:
  SNUG_INLINE void unpack_block(PackedOperands<S, Type> from, int block, int part) requires How::from_grid {
    _Pragma("GCC unroll 1") for (int index = 0; index < 8; ++index) {
      const DecodedRun<S> run = Type::decode(from.at(block, part), index);
      SNUG_UNROLL
      for (int plane = 0; plane < How::planes; ++plane) {
        SNUG_UNROLL
        for (int i = 0; i < 8; ++i) quants_[block][8 * index + i][plane][part] = from.plane_of(run.quants[i], plane);
        SNUG_UNROLL
        for (int i = 0; i < 2; ++i) scales_[2 * index + i][plane][part] = from.plane_scale(run.scales[i], plane);
      }
    }
    d_[block][part] = from.d(block, part);
  }

  SNUG_INLINE void unpack_block(PackedOperands<S, Type> from, int block, int part) {
    SNUG_UNROLL
    for (int plane = 0; plane < How::planes; ++plane) {
      SNUG_UNROLL
      for (int step = 0; step < How::format.weights / 4; ++step) {
        quants_[block][step][plane][part] = from.quants(block, step, plane, part);
      }
      if constexpr (How::scaled) {
        SNUG_UNROLL
        for (int group = 0; group < How::groups; ++group) scales_[group][plane][part] = from.scale(group, plane, part);
      }
    }
    if constexpr (How::scaled && How::format.has_min) {
      SNUG_UNROLL
      for (int pair = 0; pair < How::groups / 2; ++pair) min_pairs_[pair][part] = from.min_pair(pair, part);
    }
    d_[block][part] = from.d(block, part);
    if constexpr (How::format.has_min) m_[block][part] = from.m(block, part);
  }

  Words<S> quants_[How::blocks][How::format.weights / 4][How::planes][S::parts];
  Words<S> scales_[How::groups][How::planes][S::parts];
  Words<S> min_pairs_[(How::groups + 1) / 2][S::parts];
  Floats<S> d_[How::blocks][S::parts];
  Floats<S> m_[How::blocks][S::parts];
};

}  // namespace snug::cpu
