#include "store/convert/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "gguf/quote.h"
#include "store/convert/limits.h"

namespace snug::store::convert {
namespace {

struct Rope {
  Json settings;
  double base = 0;
  std::uint32_t dimensions = 0;
  std::uint32_t context = 0;
  std::uint32_t original_context = 0;  // before scaling
};

// Llama 3 slows the long waves, keeps the short ones, and blends those between. GGUF holds each wave's divisor.
void add_llama3(Recipe& recipe, const Rope& rope) {
  const double factor = rope.settings["factor"].positive();
  const double few_turns = rope.settings["low_freq_factor"].positive();
  const double many_turns = rope.settings["high_freq_factor"].positive();
  std::vector<float> divisors;
  for (std::uint32_t i = 0; i < rope.dimensions; i += 2) {
    const double wavelength = 2 * std::numbers::pi * std::pow(rope.base, static_cast<double>(i) / rope.dimensions);
    const double turns = rope.original_context / wavelength;
    double kept = turns > few_turns ? 1 : 0;
    if (turns > few_turns && turns < many_turns) kept = (turns - few_turns) / (many_turns - few_turns);
    divisors.push_back(static_cast<float>(1 / (kept + (1 - kept) / factor)));
  }
  recipe.computed.emplace_back("rope_freqs.weight", std::move(divisors));
}

double stated_or_implied_factor(const Rope& rope) {
  return rope.settings["factor"].positive_or(static_cast<double>(rope.context) / rope.original_context);
}

void add_yarn(Recipe& recipe, const Rope& rope) {
  const Json& settings = rope.settings;
  if (settings["beta_fast"].positive_or(32) != 32 || settings["beta_slow"].positive_or(1) != 1 ||
      !settings["truncate"].boolean_or(true)) {
    settings.reject("changes YaRN's beta_fast, beta_slow or truncate, which snug does not convert");
  }
  const double factor = stated_or_implied_factor(rope);
  recipe.set("rope.scaling.type", "yarn");
  recipe.set("rope.scaling.factor", static_cast<float>(factor));
  recipe.set("rope.scaling.original_context_length", rope.original_context);
  // Qwen's instructions add YaRN and leave max_position_embeddings as it was.
  const double reach = std::clamp<double>(rope.original_context * factor, rope.context, max_context);
  recipe.set("context_length", static_cast<std::uint32_t>(reach));

  // GGUF's factor comes on top of YaRN's usual gain.
  const auto gain = [factor](double strength) { return 1 + 0.1 * strength * std::log(std::max(factor, 1.0)); };
  const bool has_strengths = settings["mscale"] && settings["mscale_all_dim"];
  const double wanted = settings["attention_factor"].positive_or(
      has_strengths ? gain(settings["mscale"].positive()) / gain(settings["mscale_all_dim"].positive()) : gain(1));
  if (wanted != gain(1)) recipe.set("rope.scaling.attn_factor", static_cast<float>(wanted / gain(1)));
}

std::vector<float> factors(const Json& list, const Rope& rope) {
  std::vector<float> result;
  for (const Json& factor : list.children()) result.push_back(static_cast<float>(factor.positive()));
  if (result.size() != rope.dimensions / 2) list.reject(fmt::format("should hold {} numbers", rope.dimensions / 2));
  return result;
}

void add_long_rope(Recipe& recipe, const Rope& rope) {
  const double factor = std::max(stated_or_implied_factor(rope), 1.0);
  const double usual = std::sqrt(1 + std::log(factor) / std::log(rope.original_context));
  recipe.set("rope.scaling.attn_factor", static_cast<float>(rope.settings["attention_factor"].positive_or(usual)));
  recipe.set("rope.scaling.original_context_length", rope.original_context);
  recipe.computed.emplace_back("rope_factors_long.weight", factors(rope.settings["long_factor"], rope));
  recipe.computed.emplace_back("rope_factors_short.weight", factors(rope.settings["short_factor"], rope));
}

void add_scaling(Recipe& recipe, const Rope& rope) {
  const std::string_view type = rope.settings["rope_type"].otherwise(rope.settings["type"]).text_or("default");
  // Dynamic scaling changes nothing within the trained length.
  if (type == "default" || type == "dynamic") return;
  // Phi-3's first configurations call it "su" or "yarn".
  if (recipe.architecture == "phi3" && (type == "longrope" || type == "su" || type == "yarn")) {
    return add_long_rope(recipe, rope);
  }
  if (recipe.architecture == "llama" && type == "llama3") return add_llama3(recipe, rope);
  if (type == "yarn") return add_yarn(recipe, rope);
  if (type != "linear") {
    fail("config.json: snug does not convert a {} model with the RoPE scaling {}", recipe.architecture,
         gguf::quote(type));
  }
  recipe.set("rope.scaling.type", "linear");
  recipe.set("rope.scaling.factor", static_cast<float>(rope.settings["factor"].positive()));
}

}  // namespace

void add_rope(Recipe& recipe, const Json& config, std::uint32_t head_size) {
  // transformers 5 gathers in rope_parameters what was spread over rope_scaling and the top level.
  const Json parameters = config["rope_parameters"]["full_attention"].otherwise(config["rope_parameters"]);
  Rope rope{config["rope_scaling"].otherwise(parameters)};
  const auto setting = [&](std::string_view key) {
    return rope.settings[key].otherwise(parameters[key]).otherwise(config[key]);
  };
  const std::string_view family = config["model_type"].text();
  rope.base = setting("rope_theta").positive_or(family == "mixtral" || family == "gemma3_text" ? 1e6 : 1e4);

  const double share = recipe.architecture == "phi3" ? setting("partial_rotary_factor").positive_or(1) : 1;
  rope.dimensions = static_cast<std::uint32_t>(head_size * std::min(share, 1.0));
  if (rope.dimensions == 0 || rope.dimensions % 2 != 0) {
    fail("config.json: RoPE turns pairs, and cannot cover {} of a head's dimensions", rope.dimensions);
  }

  const Json context = config["max_position_embeddings"];
  const std::string_view original = "original_max_position_embeddings";
  rope.context = context.integer(2, max_context);
  rope.original_context = config[original].otherwise(setting(original)).otherwise(context).integer(2, max_context);

  recipe.set("context_length", rope.context);
  recipe.set("rope.dimension_count", rope.dimensions);
  recipe.set("rope.freq_base", static_cast<float>(rope.base));
  add_scaling(recipe, rope);
}

}  // namespace snug::store::convert
