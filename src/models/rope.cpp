#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"
#include "gguf/quote.h"

namespace snug::models {

graph::RopeAngles read_rope(const Settings& settings, int head_size, int trained_context) {
  const int rotated = settings.count("rope.dimension_count", head_size, head_size);
  if (rotated % 2 != 0) fail("the model rotates {} numbers of a head, which do not make pairs", rotated);
  const double base = settings.positive("rope.freq_base", 10000);
  if (base <= 1) fail("the model's {} is {}, and must be above 1", settings.full_key("rope.freq_base"), base);

  const std::string_view scaling = settings.text("rope.scaling.type", "linear");
  if (scaling != "none" && scaling != "linear" && scaling != "yarn" && scaling != "longrope") {
    fail("the model's RoPE scaling is {}, and snug knows none, linear, yarn and longrope", gguf::quote(scaling));
  }
  const double factor =
      scaling == "none" ? 1 : settings.positive("rope.scaling.factor", settings.positive("rope.scale_linear", 1));

  graph::RopeAngles rope;
  rope.short_context = settings.count("rope.scaling.original_context_length", Settings::most_context, trained_context);
  rope.magnitude = settings.positive("rope.scaling.attn_factor", 1);

  // YaRN leaves alone the pairs that turn often within the original context, and fades the scaling in after them.
  const bool yarn = scaling == "yarn";
  const auto pair_turning = [&](double turns) {
    return rotated * std::log(rope.short_context / (turns * 2 * std::numbers::pi)) / (2 * std::log(base));
  };
  const double fade_from =
      std::max(0.0, std::floor(pair_turning(settings.positive("rope.scaling.yarn_beta_fast", 32))));
  const double fade_to =
      std::min(rotated - 1.0, std::ceil(pair_turning(settings.positive("rope.scaling.yarn_beta_slow", 1))));
  if (yarn && factor > 1) rope.magnitude *= static_cast<float>(1 + 0.1 * std::log(factor));

  for (int pair = 0; pair < rotated / 2; ++pair) {
    const double scaled = yarn ? std::clamp((pair - fade_from) / std::max(0.001, fade_to - fade_from), 0.0, 1.0) : 1;
    rope.frequencies.push_back(
        static_cast<float>(std::pow(base, -2.0 * pair / rotated) * (1 - scaled + scaled / factor)));
  }
  return rope;
}

}  // namespace snug::models
