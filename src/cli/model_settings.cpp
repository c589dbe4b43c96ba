#include "cli/model_settings.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cli/model.h"
#include "service/parameters.h"
#include "store/parameters.h"

namespace snug::cli {
namespace {

// Ollama's name for each flag.
constexpr auto flags_of_parameters = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"num_ctx", "ctx"},
    {"num_gpu", "gpu-layers"},
    {"num_predict", "max-tokens"},
    {"stop", "stop"},
    {"temperature", "temp"},
    {"top_k", "top-k"},
    {"top_p", "top-p"},
    {"min_p", "min-p"},
    {"repeat_penalty", "repeat-penalty"},
    {"presence_penalty", "presence-penalty"},
    {"frequency_penalty", "frequency-penalty"},
    {"repeat_last_n", "repeat-last-n"},
    {"seed", "seed"},
});

void put_into_effect(const service::Parameters& parameters, Options& options) {
  const service::SamplingWishes& sampling = parameters.sampling;
  options.sampling = service::overlaid(options.sampling, sampling);
  options.seed = sampling.seed.value_or(options.seed);
  options.max_tokens = sampling.max_tokens.value_or(options.max_tokens);
  if (sampling.stop) options.stop.insert(options.stop.end(), sampling.stop->begin(), sampling.stop->end());
  if (parameters.context_ceiling) options.context_ceiling = parameters.context_ceiling;
  if (const std::optional<int> layers = parameters.gpu_layers) {
    options.wishes.gpu_layers = *layers < 0 ? std::nullopt : layers;
  }
}

}  // namespace

bool take_parameter(const store::Parameter& parameter, Options& options) {
  service::Parameters taken;
  const bool used = service::take_parameter(parameter, taken);
  put_into_effect(taken, options);
  return used;
}

void take_parameters(const std::vector<store::Parameter>& parameters, Options& options, Console& console) {
  service::Parameters taken;
  for (const std::string& warning : service::take_parameters(parameters, taken)) console.warn(warning);
  put_into_effect(taken, options);
}

Options with_model_settings(const Options& options, Console& console) {
  obtain_model(options, console);
  return with_definition(options, open_store(options).definition(options.model), console);
}

Options with_definition(Options options, store::Definition own_definition, Console& console) {
  store::Definition& definition = options.definition = std::move(own_definition);
  for (const auto& [name, flag] : flags_of_parameters) {
    if (!options.given.contains(flag)) continue;
    std::erase_if(definition.parameters, [name = name](const store::Parameter& own) { return own.name == name; });
  }
  take_parameters(definition.parameters, options, console);
  // From here on the definition tells what is in effect.
  for (const auto& [name, flag] : flags_of_parameters) {
    const auto given = options.given.find(flag);
    if (given == options.given.end()) continue;
    const std::vector<std::string>& values = given->second;
    for (std::size_t i = name == "stop" ? 0 : values.size() - 1; i < values.size(); ++i) {
      definition.parameters.push_back(store::checked_parameter(name, values[i]));
    }
  }
  if (options.system) definition.system = options.system;
  return options;
}

}  // namespace snug::cli
