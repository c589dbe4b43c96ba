#include "gguf/types.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace snug::gguf {
namespace {

constexpr auto types = std::to_array<TypeInfo>({
    {Type::f32, "F32", 1, 4},          {Type::f16, "F16", 1, 2},         {Type::bf16, "BF16", 1, 2},
    {Type::q4_0, "Q4_0", 32, 18},      {Type::q4_1, "Q4_1", 32, 20},     {Type::q5_0, "Q5_0", 32, 22},
    {Type::q5_1, "Q5_1", 32, 24},      {Type::q8_0, "Q8_0", 32, 34},     {Type::q2_k, "Q2_K", 256, 84},
    {Type::q3_k, "Q3_K", 256, 110},    {Type::q4_k, "Q4_K", 256, 144},   {Type::q5_k, "Q5_K", 256, 176},
    {Type::q6_k, "Q6_K", 256, 210},    {Type::iq4_nl, "IQ4_NL", 32, 18}, {Type::iq4_xs, "IQ4_XS", 256, 136},
    {Type::iq1_s, "IQ1_S", 256, 50},   {Type::iq1_m, "IQ1_M", 256, 56},  {Type::iq2_xxs, "IQ2_XXS", 256, 66},
    {Type::iq2_xs, "IQ2_XS", 256, 74}, {Type::iq2_s, "IQ2_S", 256, 82},  {Type::iq3_xxs, "IQ3_XXS", 256, 98},
    {Type::iq3_s, "IQ3_S", 256, 110},  {Type::tq1_0, "TQ1_0", 256, 54},  {Type::tq2_0, "TQ2_0", 256, 66},
    {Type::mxfp4, "MXFP4", 32, 17},
});

constexpr auto unsupported_types = std::to_array<std::pair<std::uint32_t, std::string_view>>({
    {4, "Q4_2"},
    {5, "Q4_3"},
    {9, "Q8_1"},
    {15, "Q8_K"},
    {24, "I8"},
    {25, "I16"},
    {26, "I32"},
    {27, "I64"},
    {28, "F64"},
    {31, "Q4_0_4_4"},
    {32, "Q4_0_4_8"},
    {33, "Q4_0_8_8"},
    {36, "IQ4_NL_4_4"},
    {37, "IQ4_NL_4_8"},
    {38, "IQ4_NL_8_8"},
    {40, "NVFP4"},
    {41, "Q1_0"},
});

}  // namespace

std::span<const TypeInfo> all_types() { return types; }

const TypeInfo& info(Type type) {
  const auto* found = std::ranges::find(types, type, &TypeInfo::type);
  SNUG_ASSERT(found != types.end());
  return *found;
}

std::string_view unsupported_type_name(std::uint32_t number) {
  for (const auto& [known, name] : unsupported_types) {
    if (known == number) return name;
  }
  return {};
}

Bytes byte_size(Type type, std::uint64_t weights) {
  const TypeInfo& block = info(type);
  SNUG_ASSERT(weights % block.block_weights == 0);
  return checked_multiply(weights / block.block_weights, block.block_bytes);
}

}  // namespace snug::gguf
