// For any processor. The compiler turns these vectors into whatever the target has.
#define SNUG_UNROLL  // speed is not this set's job, and unrolling it would double the build's time

#include "backends/cpu/kernels/make_kernels.h"
#include "base/half.h"

namespace snug::cpu {
namespace {

struct Portable : Vectors<4>, LaneByLane<Portable> {
  static constexpr int tile = 1;
  static constexpr DotKind dot_kind = DotKind::wide_signed;

  using SignedShorts = VectorOf<16, std::int16_t>::Type;
  using UnsignedShorts = VectorOf<16, std::uint16_t>::Type;

  static SignedShorts high_bytes(Words words) { return reinterpret_cast<SignedShorts>(words) >> 8; }
  static SignedShorts low_bytes(Words words) {
    return reinterpret_cast<SignedShorts>(reinterpret_cast<UnsignedShorts>(words) << 8) >> 8;
  }
  static Words high_halves(Words words) { return reinterpret_cast<Words>(reinterpret_cast<Ints>(words) >> 16); }
  static Words low_halves(Words words) { return high_halves(words << 16); }

  static Words dot(Words sum, Words weights, Words inputs) {
    // Two products fit in 16 bits, since no input is -128.
    const auto pairs =
        reinterpret_cast<Words>(reinterpret_cast<UnsignedShorts>(low_bytes(weights) * low_bytes(inputs)) +
                                reinterpret_cast<UnsignedShorts>(high_bytes(weights) * high_bytes(inputs)));
    return sum + low_halves(pairs) + high_halves(pairs);
  }

  static auto pin(auto vector) { return vector; }

  static Words dot_pairs(Words a, Words b) { return low_halves(a) * low_halves(b) + high_halves(a) * high_halves(b); }

  static Words shuffle(Words bytes, Words indices) {
    const auto from = reinterpret_cast<VectorOf<16, std::uint8_t>::Type>(bytes);
    auto picked = reinterpret_cast<VectorOf<16, std::uint8_t>::Type>(indices);
    for (int i = 0; i < 4 * lanes; ++i) picked[i] = picked[i] < no_byte ? from[picked[i]] : 0;
    return reinterpret_cast<Words>(picked);
  }

  // Not fused: without the instruction, that would be a call for each lane.
  static Floats fma(Floats a, Floats b, Floats c) { return a * b + c; }

  static Floats load_f16(const std::byte* from) {
    const auto halves = load<Portable, Halves>(from);
    return Floats{from_f16(halves[0]), from_f16(halves[1]), from_f16(halves[2]), from_f16(halves[3])};
  }
};

}  // namespace

constexpr Kernels portable_kernels = make_kernels<Portable>("portable");

}  // namespace snug::cpu
