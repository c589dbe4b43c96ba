// The types that a tensor's weights can have.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "base/bytes.h"

namespace snug::gguf {

// The values are GGUF's.
enum class Type : std::uint32_t {
  f32 = 0,
  f16 = 1,
  q4_0 = 2,
  q4_1 = 3,
  q5_0 = 6,
  q5_1 = 7,
  q8_0 = 8,
  q2_k = 10,
  q3_k = 11,
  q4_k = 12,
  q5_k = 13,
  q6_k = 14,
  iq2_xxs = 16,
  iq2_xs = 17,
  iq3_xxs = 18,
  iq1_s = 19,
  iq4_nl = 20,
  iq3_s = 21,
  iq2_s = 22,
  iq4_xs = 23,
  iq1_m = 29,
  bf16 = 30,
  tq1_0 = 34,
  tq2_0 = 35,
  mxfp4 = 39,
};

struct TypeInfo {
  Type type;
  std::string_view name;  // "Q4_K"
  std::uint32_t block_weights;
  std::uint32_t block_bytes;
};

// What the 4-bit codes of IQ4_NL and IQ4_XS stand for.
inline constexpr std::array<std::int8_t, 16> iq4_values = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                           1,    13,   25,  38,  53,  69,  89,  113};

// And twice what those of MXFP4 do.
inline constexpr std::array<std::int8_t, 16> fp4_doubled_values = {0, 1,  2,  3,  4,  6,  8,  12,
                                                                   0, -1, -2, -3, -4, -6, -8, -12};

std::span<const TypeInfo> all_types();
const TypeInfo& info(Type type);

// The name of a type that GGUF has and snug does not read, such as "Q4_0_4_4". Empty for any other number.
std::string_view unsupported_type_name(std::uint32_t number);

// `weights` is a multiple of the type's block.
Bytes byte_size(Type type, std::uint64_t weights);

// The plain reading of whole blocks, which defines what each type means. `blocks` need not be aligned.
void dequantize(Type type, const std::byte* blocks, std::span<float> weights);

}  // namespace snug::gguf
