#include "store/convert/peft.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <set>

#include "base/error.h"
#include "gguf/quote.h"
#include "store/convert/files.h"

namespace snug::store::convert {
namespace {

using Renaming = std::pair<std::string_view, std::string_view>;

// Other families' converters may reorder a matrix, and its adapter would have to follow.
constexpr auto adaptable_families = std::to_array<std::string_view>(
    {"gemma2", "gemma3", "gpt2", "granite", "llama", "olmo2", "phi3", "qwen2", "qwen2moe", "qwen3", "qwen3moe"});

constexpr auto modules = std::to_array<Renaming>({
    {"embed_tokens", "token_embd"},
    {"wte", "token_embd"},
    {"lm_head", "output"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.qkv_proj", "attn_qkv"},
    {"self_attn.o_proj", "attn_output"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
});

constexpr auto low_rank_halves = std::to_array<Renaming>({{".lora_A.weight", ".weight.lora_a"},
                                                          {".lora_B.weight", ".weight.lora_b"},
                                                          {".lora_embedding_A", ".weight.lora_a"},
                                                          {".lora_embedding_B", ".weight.lora_b"}});

bool skip(std::string_view& text, std::string_view prefix) {
  const bool found = text.starts_with(prefix);
  if (found) text.remove_prefix(prefix.size());
  return found;
}

// Empty for one that has no place.
std::string gguf_name(std::string_view name) {
  while (skip(name, "base_model.") || skip(name, "model.") || skip(name, "language_model.") ||
         skip(name, "transformer.")) {
  }
  std::string layer;
  if (skip(name, "layers.") || skip(name, "h.")) {
    const std::string_view number = name.substr(0, name.find('.') + 1);
    layer = fmt::format("blk.{}", number);
    name.remove_prefix(number.size());
  }
  for (const auto& [ending, suffix] : low_rank_halves) {
    if (!name.ends_with(ending)) continue;
    const auto* module = std::ranges::find(modules, name.substr(0, name.size() - ending.size()), &Renaming::first);
    if (module != modules.end()) return fmt::format("{}{}{}", layer, module->second, suffix);
  }
  return "";
}

// GGUF has one alpha, which is divided by each change's rank.
float read_alpha(const Json& config) {
  if (!config) fail("there is no adapter_config.json");
  if (config["peft_type"].text_or("LORA") != "LORA") config["peft_type"].reject("should be LORA");
  if (config["use_dora"].boolean_or(false)) config["use_dora"].reject("is set, and snug applies only plain LoRA");
  const bool stabilised = config["use_rslora"].boolean_or(false);
  for (const std::string_view key : {"alpha_pattern", "layer_replication", "alora_invocation_tokens", "rank_pattern"}) {
    if (config[key].children().empty() || (key == "rank_pattern" && !stabilised)) continue;
    config[key].reject("is set, which an adapter's GGUF file cannot express");
  }
  const Json start = config["init_lora_weights"];
  for (const std::string_view way : {"pissa", "olora", "corda"}) {
    if (start.is_text() && start.text().starts_with(way)) {
      start.reject("has changed the base model too: have PEFT save the adapter as a plain LoRA");
    }
  }
  return static_cast<float>(config["lora_alpha"].positive() * (stabilised ? std::sqrt(config["r"].positive()) : 1));
}

// As the model's own conversion has reordered the rows.
std::uint64_t head_rows(const std::string& name, std::uint64_t rows, const gguf::Header& model,
                        const std::string& family) {
  const bool keys = name.ends_with("attn_k.weight.lora_b");
  if ((family != "llama" && family != "granite") || (!keys && !name.ends_with("attn_q.weight.lora_b"))) return 0;
  std::int64_t heads = model.metadata.integer(family + ".attention.head_count").value_or(0);
  if (keys) heads = model.metadata.integer(family + ".attention.head_count_kv").value_or(heads);
  if (heads < 1 || rows % heads != 0 || rows / heads % 2 != 0) {
    fail("{} has {} rows, which do not suit the model's {} heads: it was made for another model", name, rows, heads);
  }
  return rows / heads;
}

}  // namespace

Recipe make_adapter_recipe(Repository& repository, const Checkpoint& checkpoint, const gguf::Header& model) {
  Recipe recipe{std::string(model.metadata.text("general.architecture").value_or(""))};
  if (std::ranges::count(adaptable_families, recipe.architecture) == 0) {
    fail("snug converts no adapter for the family {}: make a GGUF file of it with llama.cpp's convert_lora_to_gguf.py",
         gguf::quote(recipe.architecture));
  }
  recipe.metadata.set("general.architecture", recipe.architecture);
  recipe.metadata.set("general.type", "adapter");
  recipe.metadata.set("adapter.type", "lora");
  recipe.metadata.set("adapter.lora.alpha", read_alpha(read_json(repository, "adapter_config.json")));
  std::set<std::string> taken;
  for (const auto& [name, tensor] : checkpoint.tensors) {
    if (name.ends_with(".base_layer.weight")) continue;  // a copy of the model's own
    Target target{gguf_name(name), {tensor}};
    if (target.name.empty() || tensor.shape.size() != 2) {
      fail("snug cannot convert the tensor {}: merge the adapter into its model", gguf::quote(name));
    }
    if (!taken.insert(target.name).second) fail("it has the tensor {} under two names", gguf::quote(target.name));
    target.reordering = {.transposed = target.name == "token_embd.weight.lora_a",
                         .head_rows = head_rows(target.name, tensor.shape[0], model, recipe.architecture)};
    recipe.targets.push_back(std::move(target));
  }
  if (recipe.targets.empty()) fail("{} holds no LoRA", peft_weights);
  return recipe;
}

}  // namespace snug::store::convert
