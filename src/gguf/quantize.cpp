// Each function fills one zeroed block. dequantize.cpp describes the fields.
#include "gguf/quantize.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "base/half.h"
#include "gguf/fit.h"

namespace snug::gguf {
namespace {

using BlankBlock = std::uint8_t*;

template <typename T>
void store(BlankBlock at, T value) {
  std::memcpy(at, &value, sizeof value);
}

// Stores the lowest `Bits` bits of `value`, in runs of `Run` bytes.
template <std::size_t Bits, std::size_t Run>
void put_code(BlankBlock codes, std::size_t index, int value) {
  constexpr std::size_t per_run = Run * 8 / Bits;
  codes[index / per_run * Run + index % Run] |= (value & ((1 << Bits) - 1)) << (index % per_run / Run * Bits);
}

void put_five_bits(BlankBlock b, std::size_t index, int value) {
  put_code<1, 1>(b, index, value >> 4);
  put_code<4, 16>(b + 4, index, value);
}

// Stores the scale and returns what turns a weight into its code.
float put_scale(BlankBlock b, float scale) {
  store(b, to_f16(scale));
  return std::abs(scale) > 1e-30F ? 1 / scale : 0;
}

// As std::lround, without a library call.
int nearest(float value) { return static_cast<int>(value + std::copysign(0x1.fffffep-2F, value)); }

float extreme(const float* x) {
  return *std::max_element(x, x + 32, [](float a, float b) { return std::abs(a) < std::abs(b); });
}

void f32(const float* x, BlankBlock b) { store(b, *x); }
void f16(const float* x, BlankBlock b) { store(b, to_f16(*x)); }
void bf16(const float* x, BlankBlock b) { store(b, to_bf16(*x)); }

void q4_0(const float* x, BlankBlock b) {
  const float to_code = put_scale(b, extreme(x) / -8);
  for (std::size_t i = 0; i < 32; ++i) put_code<4, 16>(b + 2, i, std::min(15, static_cast<int>(x[i] * to_code + 8.5F)));
}

void q4_1(const float* x, BlankBlock b) {
  const auto [low, high] = std::ranges::minmax(std::span(x, 32));
  const float to_code = put_scale(b, (high - low) / 15);
  store(b + 2, to_f16(low));
  for (std::size_t i = 0; i < 32; ++i) put_code<4, 16>(b + 4, i, nearest((x[i] - low) * to_code));
}

void q5_0(const float* x, BlankBlock b) {
  const float to_code = put_scale(b, extreme(x) / -16);
  for (std::size_t i = 0; i < 32; ++i) put_five_bits(b + 2, i, std::min(31, static_cast<int>(x[i] * to_code + 16.5F)));
}

void q5_1(const float* x, BlankBlock b) {
  const auto [low, high] = std::ranges::minmax(std::span(x, 32));
  const float to_code = put_scale(b, (high - low) / 31);
  store(b + 2, to_f16(low));
  for (std::size_t i = 0; i < 32; ++i) put_five_bits(b + 4, i, nearest((x[i] - low) * to_code));
}

void q8_0(const float* x, BlankBlock b) {
  const float to_code = put_scale(b, std::abs(extreme(x)) / 127);
  for (std::size_t i = 0; i < 32; ++i) b[2 + i] = static_cast<std::uint8_t>(nearest(x[i] * to_code));
}

void q2_k(const float* x, BlankBlock b) {
  const Fit fit = fit_in_two_bits(x);
  for (std::size_t group = 0; group < 16; ++group) {
    b[group] = static_cast<std::uint8_t>(fit.scales[group] | fit.minimums[group] << 4);
  }
  for (std::size_t i = 0; i < 256; ++i) put_code<2, 32>(b + 16, i, fit.codes[i]);
  store(b + 80, to_f16(fit.scale_unit));
  store(b + 82, to_f16(fit.minimum_unit));
}

void q3_k(const float* x, BlankBlock b) {
  const Fit fit = fit_around_zero(x, 3, 6);
  for (std::size_t i = 0; i < 256; ++i) {
    put_code<1, 32>(b, i, (fit.codes[i] + 4) >> 2);
    put_code<2, 32>(b + 32, i, fit.codes[i] + 4);
  }
  for (std::size_t group = 0; group < 16; ++group) {
    put_code<4, 8>(b + 96, group, fit.scales[group] + 32);
    put_code<2, 4>(b + 104, group, (fit.scales[group] + 32) >> 4);
  }
  store(b + 108, to_f16(fit.scale_unit));
}

void put_groups(const Fit& fit, BlankBlock b) {
  store(b, to_f16(fit.scale_unit));
  store(b + 2, to_f16(fit.minimum_unit));
  for (std::size_t i = 0; i < 8; ++i) {
    const auto& field = i < 4 ? fit.scales : fit.minimums;
    const int later = field[4 + i % 4];
    b[4 + i] = static_cast<std::uint8_t>(field[i % 4] | (later >> 4) << 6);
    put_code<4, 4>(b + 12, i, later);
  }
}

void q4_k(const float* x, BlankBlock b) {
  const Fit fit = fit_with_minimums(x, 15);
  put_groups(fit, b);
  for (std::size_t i = 0; i < 256; ++i) put_code<4, 32>(b + 16, i, fit.codes[i]);
}

void q5_k(const float* x, BlankBlock b) {
  const Fit fit = fit_with_minimums(x, 31);
  put_groups(fit, b);
  for (std::size_t i = 0; i < 256; ++i) {
    put_code<1, 32>(b + 16, i, fit.codes[i] >> 4);
    put_code<4, 32>(b + 48, i, fit.codes[i]);
  }
}

void q6_k(const float* x, BlankBlock b) {
  const Fit fit = fit_around_zero(x, 6, 8);
  for (std::size_t i = 0; i < 256; ++i) {
    put_code<4, 64>(b, i, fit.codes[i] + 32);
    put_code<2, 32>(b + 128, i, (fit.codes[i] + 32) >> 4);
  }
  for (std::size_t group = 0; group < 16; ++group) b[192 + group] = static_cast<std::uint8_t>(fit.scales[group]);
  store(b + 208, to_f16(fit.scale_unit));
}

void iq4_nl(const float* x, BlankBlock b) {
  const Fit fit = fit_iq4_group(x);
  store(b, to_f16(fit.scale_unit));
  for (std::size_t i = 0; i < 32; ++i) put_code<4, 16>(b + 2, i, fit.codes[i]);
}

void iq4_xs(const float* x, BlankBlock b) {
  const Fit fit = fit_iq4_groups(x);
  store(b, to_f16(fit.scale_unit));
  for (std::size_t group = 0; group < 8; ++group) {
    put_code<2, 1>(b + 2, group, (fit.scales[group] + 32) >> 4);
    put_code<4, 1>(b + 4, group, fit.scales[group] + 32);
  }
  for (std::size_t i = 0; i < 256; ++i) put_code<4, 16>(b + 8, i, fit.codes[i]);
}

template <void (*FillBlock)(const float*, BlankBlock)>
void fill_blocks(const TypeInfo type, std::span<const float> weights, std::byte* blocks) {
  std::fill_n(blocks, byte_size(type.type, weights.size()), std::byte{0});
  auto* block = reinterpret_cast<BlankBlock>(blocks);
  for (std::size_t i = 0; i < weights.size(); i += type.block_weights, block += type.block_bytes) {
    FillBlock(&weights[i], block);
  }
}

}  // namespace

void quantize(Type type, std::span<const float> weights, std::byte* blocks) {
  const TypeInfo& block = info(type);
  // clang-format off
  switch (type) {
    case Type::f32: return fill_blocks<f32>(block, weights, blocks);
    case Type::f16: return fill_blocks<f16>(block, weights, blocks);
    case Type::bf16: return fill_blocks<bf16>(block, weights, blocks);
    case Type::q4_0: return fill_blocks<q4_0>(block, weights, blocks);
    case Type::q4_1: return fill_blocks<q4_1>(block, weights, blocks);
    case Type::q5_0: return fill_blocks<q5_0>(block, weights, blocks);
    case Type::q5_1: return fill_blocks<q5_1>(block, weights, blocks);
    case Type::q8_0: return fill_blocks<q8_0>(block, weights, blocks);
    case Type::q2_k: return fill_blocks<q2_k>(block, weights, blocks);
    case Type::q3_k: return fill_blocks<q3_k>(block, weights, blocks);
    case Type::q4_k: return fill_blocks<q4_k>(block, weights, blocks);
    case Type::q5_k: return fill_blocks<q5_k>(block, weights, blocks);
    case Type::q6_k: return fill_blocks<q6_k>(block, weights, blocks);
    case Type::iq4_nl: return fill_blocks<iq4_nl>(block, weights, blocks);
    case Type::iq4_xs: return fill_blocks<iq4_xs>(block, weights, blocks);
    default: SNUG_ASSERT(!"a type that snug writes");
  }
  // clang-format on
}

}  // namespace snug::gguf
