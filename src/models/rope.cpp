#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "gguf/quote.h"

namespace snug::models {

float read_rope_base(const Settings& settings, std::string_view key, float fallback) {
  const float base = settings.positive(key, fallback);
  if (base <= 1) fail("the model's {} is {}, and must be above 1", settings.full_key(key), base);
  return base;
}

Rotation read_rotation(const Settings& settings, int head_size, int trained_context, float base) {
  Rotation rope;
  rope.rotated = settings.count("rope.dimension_count", head_size, head_size);
  if (rope.rotated % 2 != 0) fail("the model rotates {} numbers of a head, which do not make pairs", rope.rotated);
  rope.base = read_rope_base(settings, "rope.freq_base", base);

  std::string_view scaling = settings.text("rope.scaling.type", "linear");
  if (scaling.empty() || scaling == "default") scaling = "none";  // Ollama copies these from a configuration
  if (scaling != "none" && scaling != "linear" && scaling != "yarn" && scaling != "longrope") {
    fail("the model's RoPE scaling is {}, and snug knows none, linear, yarn and longrope", gguf::quote(scaling));
  }
  if (scaling != "none")
    rope.factor = settings.positive("rope.scaling.factor", settings.positive("rope.scale_linear", 1));
  rope.original_context =
      settings.count("rope.scaling.original_context_length", Settings::most_context, trained_context);
  rope.magnitude = settings.positive("rope.scaling.attn_factor", 1);
  rope.yarn = scaling == "yarn";
  rope.fast_turns = settings.positive("rope.scaling.yarn_beta_fast", settings.positive("rope.scaling.beta_fast", 32));
  rope.slow_turns = settings.positive("rope.scaling.yarn_beta_slow", settings.positive("rope.scaling.beta_slow", 1));
  return rope;
}

float Rotation::yarn_magnitude() const {
  return yarn && factor > 1 ? static_cast<float>(1 + 0.1 * std::log(factor)) : 1;
}

graph::RopeAngles angles_of(const Rotation& rope) {
  graph::RopeAngles angles{.short_context = rope.original_context, .magnitude = rope.magnitude, .axes = rope.axes};
  angles.magnitude *= rope.yarn_magnitude();

  const auto pair_turning = [&](double turns) {
    return rope.rotated * std::log(rope.original_context / (turns * 2 * std::numbers::pi)) / (2 * std::log(rope.base));
  };
  const double fade_from = std::max(0.0, std::floor(pair_turning(rope.fast_turns)));
  const double fade_to = std::min(rope.rotated - 1.0, std::ceil(pair_turning(rope.slow_turns)));
  for (int pair = 0; pair < rope.rotated / 2; ++pair) {
    const double scaled =
        rope.yarn ? std::clamp((pair - fade_from) / std::max(0.001, fade_to - fade_from), 0.0, 1.0) : 1;
    angles.frequencies.push_back(
        static_cast<float>(std::pow(rope.base, -2.0 * pair / rope.rotated) * (1 - scaled + scaled / rope.factor)));
  }
  return angles;
}

}  // namespace snug::models
