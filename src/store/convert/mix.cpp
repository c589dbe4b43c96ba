#include "store/convert/mix.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/strings.h"

namespace snug::store::convert {
namespace {

using gguf::Type;

constexpr auto mixes = std::to_array<Mix>({
    {Quantization::f16, "F16", 1, Type::f16},
    {Quantization::bf16, "BF16", 32, Type::bf16},
    {Quantization::q8_0, "Q8_0", 7, Type::q8_0},
    {Quantization::q4_0, "Q4_0", 2, Type::q4_0},
    {Quantization::q4_k_m, "Q4_K_M", 15, Type::q4_k},
});

// The first and last eighth of the layers, and every third between.
bool is_sensitive_layer(std::string_view name, std::uint32_t layers) {
  std::uint32_t layer = 0;
  std::from_chars(name.data() + std::string_view("blk.").size(), name.data() + name.size(), layer);
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

Type four_bit_type(const Mix& mix, const Recipe& recipe, std::string_view name) {
  const auto is = [name](std::string_view role) { return name.find(role) != std::string_view::npos; };
  if (name == (recipe.tied ? "token_embd.weight" : "output.weight")) return Type::q6_k;
  // Beside Mixtral's experts, attention is small enough to be kept precise.
  const bool like_mixtral = recipe.experts == 8;
  if (like_mixtral && (is("attn_k.") || is("attn_v."))) return Type::q8_0;
  if (mix.quantization != Quantization::q4_k_m) return mix.usual_type;

  const bool holds_values = is("attn_v.") || is("attn_qkv.");
  if ((holds_values || is("ffn_down")) && is_sensitive_layer(name, recipe.layers)) return Type::q6_k;
  const bool like_70b = recipe.layers == 80 && recipe.shares_heads;
  if ((like_70b && holds_values) || (like_mixtral && is("attn_output."))) return Type::q5_k;
  return Type::q4_k;
}

// For rows that are not whole blocks: a type with smaller blocks that is at least as precise.
Type finer(Type type) {
  if (type == Type::q4_k) return Type::q5_0;
  if (type == Type::q5_k) return Type::q5_1;
  return type == Type::q6_k ? Type::q8_0 : Type::f16;
}

}  // namespace

std::optional<Quantization> parse_quantization(std::string_view name) {
  for (const Mix& mix : mixes) {
    if (lower_case(mix.name) == lower_case(name)) return mix.quantization;
  }
  return std::nullopt;
}

std::string_view quantization_names() { return "F16, BF16, Q8_0, Q4_0, Q4_K_M"; }

const Mix& choose_mix(Quantization asked, const Recipe& recipe) {
  if (asked == Quantization::none) {
    asked = recipe.targets.front().sources.front().type == Type::bf16 ? Quantization::bf16 : Quantization::f16;
  }
  return *std::ranges::find(mixes, asked, &Mix::quantization);
}

Type choose_type(const Mix& mix, const Recipe& recipe, const Target& target) {
  const Shape& shape = target.sources.front().shape;
  const bool is_small =
      target.name == "position_embd.weight" || target.name == "token_types.weight" || target.name.starts_with("cls.");
  if (shape.size() == 1 || is_small || target.name.ends_with("ffn_gate_inp.weight")) {
    return Type::f32;
  }
  const bool four_bits = mix.usual_type == Type::q4_0 || mix.usual_type == Type::q4_k;
  Type type = four_bits ? four_bit_type(mix, recipe, target.name) : mix.usual_type;
  const std::uint64_t row = target.reordering.transposed ? shape.front() : shape.back();
  while (row % gguf::info(type).block_weights != 0) type = finer(type);
  return type;
}

}  // namespace snug::store::convert
