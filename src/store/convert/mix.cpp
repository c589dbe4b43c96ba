#include "store/convert/mix.h"

#include <algorithm>
#include <array>
#include <charconv>

#include "base/error.h"
#include "base/strings.h"
#include "store/convert/limits.h"
#include "store/text.h"

namespace snug::store::convert {
namespace {

using gguf::Type;
using enum Quantization;

constexpr auto mixes = std::to_array<Mix>({
    {f16, "F16", 1, Type::f16},         {bf16, "BF16", 32, Type::bf16},       {f32, "F32", 0, Type::f32},
    {q8_0, "Q8_0", 7, Type::q8_0},      {q6_k, "Q6_K", 18, Type::q6_k},       {q5_k_m, "Q5_K_M", 17, Type::q5_k},
    {q5_k_s, "Q5_K_S", 16, Type::q5_k}, {q5_1, "Q5_1", 9, Type::q5_1},        {q5_0, "Q5_0", 8, Type::q5_0},
    {q4_k_m, "Q4_K_M", 15, Type::q4_k}, {q4_k_s, "Q4_K_S", 14, Type::q4_k},   {q4_1, "Q4_1", 3, Type::q4_1},
    {q4_0, "Q4_0", 2, Type::q4_0},      {iq4_nl, "IQ4_NL", 25, Type::iq4_nl}, {iq4_xs, "IQ4_XS", 30, Type::iq4_xs},
    {q3_k_l, "Q3_K_L", 13, Type::q3_k}, {q3_k_m, "Q3_K_M", 12, Type::q3_k},   {q3_k_s, "Q3_K_S", 11, Type::q3_k},
    {q2_k, "Q2_K", 10, Type::q2_k},
});

constexpr std::string_view layer_prefix = "blk.";

// Of the layers or the heads. Where each layer has its own, the largest.
std::int64_t count_of(const gguf::Metadata& metadata, std::string_view what) {
  const std::string key = fmt::format("{}.{}", metadata.text("general.architecture").value_or(""), what);
  std::int64_t count = 0;
  if (!metadata.is_array(key)) {
    count = metadata.integer(key).value_or(0);
  } else if (const std::vector<std::int32_t> counts = *metadata.integers(key); !counts.empty()) {
    count = std::ranges::max(counts);
  }
  return std::clamp<std::int64_t>(count, 0, max_width);
}

// Only what is known to be a large matrix, so that an unknown family's odd tensors come to no harm.
bool is_large_matrix(const gguf::Tensor& tensor) {
  std::string_view name = tensor.name;
  if (tensor.shape[1] == 1 || !name.ends_with(".weight")) return false;
  if (!name.starts_with(layer_prefix)) return name == "output.weight" || name.ends_with("token_embd.weight");
  name.remove_prefix(name.find('.', layer_prefix.size()) + 1);
  constexpr auto large = std::to_array<std::string_view>({"attn_", "ffn_", "ssm_in.", "ssm_out.", "nextn."});
  constexpr auto small = std::to_array<std::string_view>({"norm", "gate_inp", "attn_rel_b"});
  return std::ranges::any_of(large, [name](std::string_view start) { return name.starts_with(start); }) &&
         std::ranges::none_of(small, [name](std::string_view word) { return name.find(word) != std::string::npos; });
}

// For rows that are not whole blocks: a type with smaller blocks that is at least as precise.
Type finer(Type type) {
  if (gguf::info(type).block_weights == 32) return Type::f16;
  if (type == Type::q4_k) return Type::q5_0;
  if (type == Type::q5_k) return Type::q5_1;
  if (type == Type::q6_k) return Type::q8_0;
  return type == Type::iq4_xs ? Type::iq4_nl : Type::q4_0;
}

}  // namespace

std::optional<Quantization> parse_quantization(std::string_view name) {
  const std::string wanted = lower_case(name);
  for (const Mix& mix : mixes) {
    if (const std::string own = lower_case(mix.name); own == wanted || own == wanted + "_m") return mix.quantization;
  }
  return std::nullopt;
}

std::string quantization_names() { return comma_separated(mixes, &Mix::name); }

Quantization quantization_named(std::string_view name) {
  if (const auto quantization = parse_quantization(trimmed(name))) return *quantization;
  fail(Failure::usage, "snug writes no quant '{}'. The choices are {}", printable(name), quantization_names());
}

const Mix& mix_of(Quantization quantization) { return *std::ranges::find(mixes, quantization, &Mix::quantization); }

void label(gguf::Metadata& metadata, const Mix& mix) {
  metadata.set("general.file_type", mix.file_type);
  metadata.set("general.quantization_version", 2U);
}

Mixer::Mixer(const Mix& mix, const gguf::Metadata& metadata, bool tied)
    : mix_(mix),
      tied_(tied),
      layers_(count_of(metadata, "block_count")),
      like_mixtral_(count_of(metadata, "expert_count") == 8) {
  const std::int64_t key_heads = count_of(metadata, "attention.head_count_kv");
  heads_per_key_ = key_heads > 0 ? count_of(metadata, "attention.head_count") / key_heads : 1;
}

std::optional<Type> Mixer::type_for(const gguf::Tensor& tensor) const {
  if (!is_large_matrix(tensor)) return std::nullopt;
  Type type = is({f32, f16, bf16, q8_0}) ? mix_.usual_type : wanted_for(tensor.name);
  while (tensor.shape[0] % gguf::info(type).block_weights != 0) type = finer(type);
  return type;
}

Type Mixer::wanted_for(std::string_view name) const {
  if (name == (tied_ ? "token_embd.weight" : "output.weight")) return Type::q6_k;
  const auto has = [name](std::string_view role) { return name.find(role) != std::string_view::npos; };
  if (like_mixtral_ && (has("attn_k.") || has("attn_v."))) return Type::q8_0;

  std::uint32_t layer = 0;
  std::from_chars(name.data() + layer_prefix.size(), name.data() + name.size(), layer);
  if (has("attn_v.") || has("attn_qkv.") || has("attn_kv_b.")) {
    const Type type = for_values(layer);
    const bool like_70b = layers_ == 80 && heads_per_key_ > 1;
    return like_70b && (type == Type::q3_k || type == Type::q4_k) ? Type::q5_k : type;
  }
  if (has("attn_output.")) return for_attention_output();
  return has("ffn_down") ? for_down(layer) : mix_.usual_type;
}

Type Mixer::for_values(std::int64_t layer) const {
  const bool few = heads_per_key_ >= 4;
  if (is({q2_k})) return few ? Type::q4_k : Type::q3_k;
  if (is({q3_k_m})) return layer < 2 ? Type::q5_k : Type::q4_k;
  if (is({q3_k_l}) || (is({iq4_nl, iq4_xs}) && few) || (is({q4_k_s}) && layer < 4)) return Type::q5_k;
  return is({q4_k_m, q5_k_m}) && is_sensitive(layer) ? Type::q6_k : mix_.usual_type;
}

Type Mixer::for_attention_output() const {
  if (like_mixtral_) return is({q2_k, q3_k_s, q3_k_m, iq4_xs, iq4_nl, q4_k_s, q4_k_m}) ? Type::q5_k : mix_.usual_type;
  if (is({q2_k})) return Type::q3_k;
  if (is({q3_k_m})) return Type::q4_k;
  return is({q3_k_l}) ? Type::q5_k : mix_.usual_type;
}

Type Mixer::for_down(std::int64_t layer) const {
  if (is({q2_k})) return Type::q3_k;
  if (is({q3_k_m})) return layer < layers_ / 16 ? Type::q5_k : Type::q4_k;
  if (is({q3_k_l}) || (is({iq4_nl, iq4_xs, q4_k_s}) && layer < layers_ / 8)) return Type::q5_k;
  return is({q4_k_m, q5_k_m}) && is_sensitive(layer) ? Type::q6_k : mix_.usual_type;
}

// The first and last eighth of the layers, and every third between.
bool Mixer::is_sensitive(std::int64_t layer) const {
  return layer < layers_ / 8 || layer >= 7 * layers_ / 8 || (layer - layers_ / 8) % 3 == 2;
}

bool Mixer::is(std::initializer_list<Quantization> any) const { return std::ranges::count(any, mix_.quantization) > 0; }

}  // namespace snug::store::convert
