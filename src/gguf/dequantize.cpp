// Each function reads one block. Its comment gives the block's fields in order.
#include <bit>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/half.h"
#include "gguf/grids.h"
#include "gguf/types.h"

namespace snug::gguf {
namespace {

using Block = const std::uint8_t*;

template <typename T>
T load(Block at) {
  T value;
  std::memcpy(&value, at, sizeof value);
  return value;
}

float half(Block at) { return from_f16(load<std::uint16_t>(at)); }

// Codes of `Bits` bits lie in runs of `Run` bytes: first the lowest field of every byte in the run, then the next.
template <std::size_t Bits, std::size_t Run>
int code(Block codes, std::size_t index) {
  constexpr std::size_t per_run = Run * 8 / Bits;
  const std::uint8_t byte = codes[index / per_run * Run + index % Run];
  return (byte >> (index % per_run / Run * Bits)) & ((1 << Bits) - 1);
}

float times(float scale, int value) { return scale * static_cast<float>(value); }

void f32(Block b, float* out) { *out = load<float>(b); }
void f16(Block b, float* out) { *out = half(b); }
void bf16(Block b, float* out) { *out = from_bf16(load<std::uint16_t>(b)); }

// scale, codes[16]
void q4_0(Block b, float* out) {
  const float scale = half(b);
  for (std::size_t i = 0; i < 32; ++i) out[i] = times(scale, code<4, 16>(b + 2, i) - 8);
}

// scale, minimum, codes[16]
void q4_1(Block b, float* out) {
  const float scale = half(b);
  const float minimum = half(b + 2);
  for (std::size_t i = 0; i < 32; ++i) out[i] = times(scale, code<4, 16>(b + 4, i)) + minimum;
}

// fifth bits[4], low bits[16]
int five_bits(Block b, std::size_t i) { return code<1, 1>(b, i) << 4 | code<4, 16>(b + 4, i); }

// scale, five_bits
void q5_0(Block b, float* out) {
  const float scale = half(b);
  for (std::size_t i = 0; i < 32; ++i) out[i] = times(scale, five_bits(b + 2, i) - 16);
}

// scale, minimum, five_bits
void q5_1(Block b, float* out) {
  const float scale = half(b);
  const float minimum = half(b + 2);
  for (std::size_t i = 0; i < 32; ++i) out[i] = times(scale, five_bits(b + 4, i)) + minimum;
}

// scale, signed codes[32]
void q8_0(Block b, float* out) {
  const float scale = half(b);
  for (std::size_t i = 0; i < 32; ++i) out[i] = times(scale, load<std::int8_t>(b + 2 + i));
}

// 4-bit scale and minimum of each group[16], codes[64], scale of scales, scale of minimums
void q2_k(Block b, float* out) {
  for (std::size_t group = 0; group < 16; ++group) {
    const float scale = times(half(b + 80), b[group] & 15);
    const float minimum = times(half(b + 82), b[group] >> 4);
    for (std::size_t i = group * 16; i < group * 16 + 16; ++i) out[i] = times(scale, code<2, 32>(b + 16, i)) - minimum;
  }
}

// third bits[32], low bits[64], scales' low bits[8], scales' high bits[4], scale of scales
void q3_k(Block b, float* out) {
  for (std::size_t group = 0; group < 16; ++group) {
    const float scale = times(half(b + 108), (code<2, 4>(b + 104, group) << 4 | code<4, 8>(b + 96, group)) - 32);
    for (std::size_t i = group * 16; i < group * 16 + 16; ++i) {
      out[i] = times(scale, (code<1, 32>(b, i) << 2 | code<2, 32>(b + 32, i)) - 4);
    }
  }
}

// scale of scales, scale of minimums, 6-bit scales and minimums of eight groups[12], codes.
// The last four groups keep their high bits above those of the first four.
template <typename Code>
void groups_with_minimum(Block b, float* out, Code code_at) {
  const auto six_bits = [b](std::size_t group, std::size_t field) {
    const std::uint8_t first = b[4 + field * 4 + group % 4];
    return group < 4 ? first & 63 : (first >> 6) << 4 | code<4, 4>(b + 12, field * 4 + group % 4);
  };
  for (std::size_t group = 0; group < 8; ++group) {
    const float scale = times(half(b), six_bits(group, 0));
    const float minimum = times(half(b + 2), six_bits(group, 1));
    for (std::size_t i = group * 32; i < group * 32 + 32; ++i) out[i] = times(scale, code_at(i)) - minimum;
  }
}

// groups[16], codes[128]
void q4_k(Block b, float* out) {
  groups_with_minimum(b, out, [b](std::size_t i) { return code<4, 32>(b + 16, i); });
}

// groups[16], fifth bits[32], low bits[128]
void q5_k(Block b, float* out) {
  groups_with_minimum(b, out, [b](std::size_t i) { return code<1, 32>(b + 16, i) << 4 | code<4, 32>(b + 48, i); });
}

// low bits[128], high bits[64], signed scales[16], scale of scales
void q6_k(Block b, float* out) {
  for (std::size_t group = 0; group < 16; ++group) {
    const float scale = times(half(b + 208), load<std::int8_t>(b + 192 + group));
    for (std::size_t i = group * 16; i < group * 16 + 16; ++i) {
      out[i] = times(scale, (code<2, 32>(b + 128, i) << 4 | code<4, 64>(b, i)) - 32);
    }
  }
}

void iq4_group(float scale, Block codes, float* out) {
  for (std::size_t i = 0; i < 32; ++i) out[i] = times(scale, iq4_values[code<4, 16>(codes, i)]);
}

// scale, codes[16]
void iq4_nl(Block b, float* out) { iq4_group(half(b), b + 2, out); }

// scale of scales, scales' high bits[2], scales' low bits[4], codes[128]
void iq4_xs(Block b, float* out) {
  for (std::size_t group = 0; group < 8; ++group) {
    const float scale = times(half(b), (code<2, 1>(b + 2, group) << 4 | code<4, 1>(b + 4, group)) - 32);
    iq4_group(scale, b + 8 + group * 16, out + group * 32);
  }
}

// exponent, codes[16]
void mxfp4(Block b, float* out) {
  const float scale = std::ldexp(0.5F, b[0] - 127);
  for (std::size_t i = 0; i < 32; ++i) out[i] = times(scale, fp4_doubled_values[code<4, 16>(b + 1, i)]);
}

// Each byte of a run is a fraction in base 3: first the leading digit of every byte, then the next.
float* ternary_run(float scale, Block bytes, std::size_t count, int digits, float* out) {
  for (int power = 1; digits-- > 0; power *= 3) {
    for (std::size_t i = 0; i < count; ++i) *out++ = times(scale, bytes[i] * power % 256 * 3 / 256 - 1);
  }
  return out;
}

// five digits[32], five digits[16], four digits[4], scale
void tq1_0(Block b, float* out) {
  const float scale = half(b + 52);
  out = ternary_run(scale, b, 32, 5, out);
  out = ternary_run(scale, b + 32, 16, 5, out);
  ternary_run(scale, b + 48, 4, 4, out);
}

// codes[64], scale
void tq2_0(Block b, float* out) {
  for (std::size_t i = 0; i < 256; ++i) out[i] = times(half(b + 64), code<2, 32>(b, i) - 1);
}

// The `index`th field of `Bits` bits in a little-endian number.
template <int Bits, typename Number>
unsigned field(Block number, std::size_t index) {
  return (load<Number>(number) >> (Bits * index)) & ((1U << Bits) - 1);
}

// The eighth makes the negative weights even in number.
unsigned eight_signs(unsigned seven) { return seven | (std::popcount(seven) % 2) << 7; }

float odd_scale(float scale, unsigned code) { return scale * static_cast<float>(2 * code + 1); }

void iq2_eight(float scale, unsigned entry, unsigned signs, float* out) {
  for (int i = 0; i < 8; ++i) out[i] = times((signs >> i & 1) != 0 ? -scale : scale, iq2_levels[entry >> (2 * i) & 3]);
}

void iq3_four(float scale, const std::array<int, 8>& levels, unsigned entry, unsigned signs, float* out) {
  for (int i = 0; i < 4; ++i) out[i] = times((signs >> i & 1) != 0 ? -scale : scale, levels[entry >> (4 * i) & 7]);
}

void iq1_eight(float scale, unsigned index, bool down, float* out) {
  for (int i = 0; i < 8; ++i) {
    out[i] = scale * (static_cast<float>(iq1_levels[iq1_grid[index] >> (2 * i) & 3]) + (down ? -0.125F : 0.125F));
  }
}

// scale, and for each 32 weights: indices[4], 4 * 7 signs and a 4-bit scale[4]
void iq2_xxs(Block b, float* out) {
  for (std::size_t i = 0; i < 32; ++i) {
    const Block run = b + 2 + i / 4 * 8;
    iq2_eight(odd_scale(half(b) / 8, run[7] >> 4), iq2_xxs_grid[run[i % 4]],
              eight_signs(field<7, std::uint32_t>(run + 4, i % 4)), out + 8 * i);
  }
}

// scale, 9-bit indices with 7 signs[64], 4-bit scales[8]
void iq2_xs(Block b, float* out) {
  for (std::size_t i = 0; i < 32; ++i) {
    const unsigned both = load<std::uint16_t>(b + 2 + 2 * i);
    iq2_eight(odd_scale(half(b) / 8, code<4, 1>(b + 66, i / 2)), iq2_xs_grid[both & 511], eight_signs(both >> 9),
              out + 8 * i);
  }
}

// scale, indices' low bytes[32], signs[32], indices' high bits[8], 4-bit scales[8]
void iq2_s(Block b, float* out) {
  for (std::size_t i = 0; i < 32; ++i) {
    iq2_eight(odd_scale(half(b) / 8, code<4, 1>(b + 74, i / 2)), iq2_s_grid[code<2, 1>(b + 66, i) << 8 | b[2 + i]],
              b[34 + i], out + 8 * i);
  }
}

// scale, indices[64], 4 * 7 signs and a 4-bit scale for each 32 weights[32]
void iq3_xxs(Block b, float* out) {
  for (std::size_t i = 0; i < 64; ++i) {
    const Block rest = b + 66 + i / 8 * 4;
    const unsigned signs = eight_signs(field<7, std::uint32_t>(rest, i / 2 % 4)) >> (i % 2 * 4);
    iq3_four(odd_scale(half(b) / 4, rest[3] >> 4), iq3_xxs_levels, iq3_xxs_grid[b[2 + i]], signs, out + 4 * i);
  }
}

// scale, indices' low bytes[64], indices' high bits[8], signs[32], 4-bit scales[4]
void iq3_s(Block b, float* out) {
  for (std::size_t i = 0; i < 64; ++i) {
    iq3_four(odd_scale(half(b), code<4, 1>(b + 106, i / 8)), iq3_s_levels,
             iq3_s_grid[code<1, 1>(b + 66, i) << 8 | b[2 + i]], code<4, 1>(b + 74, i), out + 4 * i);
  }
}

// scale, indices' low bytes[32], and for each 32 weights: 4 * 3 high bits, a 3-bit scale and the shift's sign[16]
void iq1_s(Block b, float* out) {
  for (std::size_t i = 0; i < 32; ++i) {
    const Block rest = b + 34 + i / 4 * 2;
    iq1_eight(odd_scale(half(b), field<3, std::uint16_t>(rest, 4)),
              field<3, std::uint16_t>(rest, i % 4) << 8 | b[2 + i], rest[1] >= 128, out + 8 * i);
  }
}

// indices' low bytes[32], their 3 high bits and the shift's sign[16], 4 * 3-bit scales and a nibble of the scale[8]
void iq1_m(Block b, float* out) {
  const float scale = from_f16(b[49] >> 4 | (b[51] & 0xf0) | (b[53] >> 4) << 8 | (b[55] & 0xf0) << 8);
  for (std::size_t i = 0; i < 32; ++i) {
    const unsigned rest = code<4, 1>(b + 32, i);
    iq1_eight(odd_scale(scale, field<3, std::uint16_t>(b + 48 + i / 8 * 2, i / 2 % 4)), (rest & 7) << 8 | b[i],
              rest >= 8, out + 8 * i);
  }
}

template <void (*ReadBlock)(Block, float*)>
void read_blocks(const TypeInfo& type, const std::byte* blocks, std::span<float> weights) {
  Block block = reinterpret_cast<Block>(blocks);
  for (std::size_t i = 0; i < weights.size(); i += type.block_weights, block += type.block_bytes) {
    ReadBlock(block, &weights[i]);
  }
}

}  // namespace

void dequantize(Type type, const std::byte* blocks, std::span<float> weights) {
  const TypeInfo& block = info(type);
  SNUG_ASSERT(weights.size() % block.block_weights == 0);
  // clang-format off
  switch (type) {
    case Type::f32: return read_blocks<f32>(block, blocks, weights);
    case Type::f16: return read_blocks<f16>(block, blocks, weights);
    case Type::bf16: return read_blocks<bf16>(block, blocks, weights);
    case Type::q4_0: return read_blocks<q4_0>(block, blocks, weights);
    case Type::q4_1: return read_blocks<q4_1>(block, blocks, weights);
    case Type::q5_0: return read_blocks<q5_0>(block, blocks, weights);
    case Type::q5_1: return read_blocks<q5_1>(block, blocks, weights);
    case Type::q8_0: return read_blocks<q8_0>(block, blocks, weights);
    case Type::q2_k: return read_blocks<q2_k>(block, blocks, weights);
    case Type::q3_k: return read_blocks<q3_k>(block, blocks, weights);
    case Type::q4_k: return read_blocks<q4_k>(block, blocks, weights);
    case Type::q5_k: return read_blocks<q5_k>(block, blocks, weights);
    case Type::q6_k: return read_blocks<q6_k>(block, blocks, weights);
    case Type::iq4_nl: return read_blocks<iq4_nl>(block, blocks, weights);
    case Type::iq4_xs: return read_blocks<iq4_xs>(block, blocks, weights);
    case Type::iq1_s: return read_blocks<iq1_s>(block, blocks, weights);
    case Type::iq1_m: return read_blocks<iq1_m>(block, blocks, weights);
    case Type::iq2_xxs: return read_blocks<iq2_xxs>(block, blocks, weights);
    case Type::iq2_xs: return read_blocks<iq2_xs>(block, blocks, weights);
    case Type::iq2_s: return read_blocks<iq2_s>(block, blocks, weights);
    case Type::iq3_xxs: return read_blocks<iq3_xxs>(block, blocks, weights);
    case Type::iq3_s: return read_blocks<iq3_s>(block, blocks, weights);
    case Type::tq1_0: return read_blocks<tq1_0>(block, blocks, weights);
    case Type::tq2_0: return read_blocks<tq2_0>(block, blocks, weights);
    case Type::mxfp4: return read_blocks<mxfp4>(block, blocks, weights);
  }
  // clang-format on
}

}  // namespace snug::gguf
