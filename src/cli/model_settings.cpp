#include "cli/model_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <utility>

#include "cli/model.h"
#include "store/parameters.h"

namespace snug::cli {
namespace {

// Ollama's name for each flag.
constexpr auto flags = std::to_array<std::pair<std::string_view, std::string_view>>({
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

// Ollama has more ways to say "off".
std::string_view as_flag_value(const store::Parameter& parameter) {
  const auto& [name, value] = parameter;
  const bool negative = value.starts_with('-');
  if (name == "num_predict" && (negative || value == "0")) return "-1";
  if (name == "repeat_penalty" && value == "0") return "1";
  if (name == "top_k" && negative) return "0";
  return value;
}

}  // namespace

bool take_parameter(const store::Parameter& parameter, Options& options) {
  const auto* flag = std::ranges::find(flags, parameter.name, [](const auto& pair) { return pair.first; });
  if (flag == flags.end()) return false;
  const std::optional<int> context = options.wishes.context;
  for (const SettingGroup& group : declare_settings(options)) {
    const auto setting = std::ranges::find(group.settings, flag->second, &Setting::name);
    if (setting != group.settings.end()) setting->value.take(as_flag_value(parameter));
  }
  if (parameter.name == "num_ctx") options.context_ceiling = std::exchange(options.wishes.context, context);
  return true;
}

void take_parameters(const std::vector<store::Parameter>& parameters, Options& options, Console& console) {
  std::set<std::string> unused;
  for (const store::Parameter& parameter : parameters) {
    try {
      if (!take_parameter(parameter, options)) unused.insert(parameter.name);
    } catch (const Error& error) {
      console.warn(fmt::format("the model's parameter {} is ignored: {}", parameter.name, error.what()));
    }
  }
  if (unused.empty()) return;
  console.warn(
      fmt::format("snug ignores the model's parameter{} {}", unused.size() == 1 ? "" : "s", fmt::join(unused, ", ")));
}

Options with_model_settings(Options options, Console& console) {
  obtain_model(options, console);
  store::Definition& definition = options.definition = open_store(options).definition(options.model);
  for (const auto& [name, flag] : flags) {
    if (!options.given.contains(flag)) continue;
    std::erase_if(definition.parameters, [name = name](const store::Parameter& own) { return own.name == name; });
  }
  take_parameters(definition.parameters, options, console);
  // From here on the definition tells what is in effect.
  for (const auto& [name, flag] : flags) {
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

void apply_context_ceiling(std::variant<plan::Plan, plan::Refusal>& outcome, std::optional<int> ceiling,
                           const graph::Graph& graph, const plan::Machine& machine, plan::Wishes wishes,
                           Console& console) {
  if (!ceiling) return;
  const auto* chosen = std::get_if<plan::Plan>(&outcome);
  if (chosen == nullptr || chosen->context > *ceiling) {
    wishes.context = std::min(*ceiling, graph.trained_context);
    auto other = plan::make_plan(graph, machine, wishes);
    if (chosen != nullptr || std::holds_alternative<plan::Plan>(other)) outcome = std::move(other);
    chosen = std::get_if<plan::Plan>(&outcome);
  }
  if (chosen == nullptr || chosen->context >= *ceiling) return;
  console.warn(fmt::format("the model's num_ctx of {} is lowered to {}, {}", *ceiling, chosen->context,
                           chosen->context == graph.trained_context ? "the length that it was trained for"
                                                                    : "to suit this machine; --ctx asks for more"));
}

}  // namespace snug::cli
