#include "service/parameters.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <random>
#include <set>

namespace snug::service {
namespace {

using engine::Sampling;

template <typename T>
struct Knob {
  std::string_view name;
  std::optional<T> SamplingWishes::*wish;
  T Sampling::*value;
};

constexpr auto real_knobs = std::to_array<Knob<float>>({
    {"temperature", &SamplingWishes::temperature, &Sampling::temperature},
    {"top_p", &SamplingWishes::top_p, &Sampling::top_p},
    {"min_p", &SamplingWishes::min_p, &Sampling::min_p},
    {"repeat_penalty", &SamplingWishes::repeat_penalty, &Sampling::repeat_penalty},
    {"presence_penalty", &SamplingWishes::presence_penalty, &Sampling::presence_penalty},
    {"frequency_penalty", &SamplingWishes::frequency_penalty, &Sampling::frequency_penalty},
});

constexpr auto whole_knobs = std::to_array<Knob<int>>({
    {"top_k", &SamplingWishes::top_k, &Sampling::top_k},
    {"repeat_last_n", &SamplingWishes::repeat_last_n, &Sampling::repeat_last_n},
});

template <typename T>
T number_in(const std::string& text) {
  T number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc::result_out_of_range) fail(Failure::usage, "{} is out of range", text);
  if (error != std::errc() || end != text.data() + text.size()) {
    fail(Failure::usage, "{:?} is not a {}", text, std::is_integral_v<T> ? "whole number" : "number");
  }
  return number;
}

template <typename T, std::size_t size>
bool turn_knob(const std::array<Knob<T>, size>& knobs, const store::Parameter& parameter, SamplingWishes& wishes) {
  const auto* knob = std::ranges::find(knobs, parameter.name, &Knob<T>::name);
  if (knob == knobs.end()) return false;
  SamplingWishes alone;
  alone.*knob->wish = number_in<T>(parameter.value);
  engine::check(overlaid({}, alone));
  wishes.*knob->wish = alone.*knob->wish;
  return true;
}

}  // namespace

bool take_parameter(const store::Parameter& parameter, Parameters& parameters) {
  const auto& [name, value] = parameter;
  SamplingWishes& sampling = parameters.sampling;
  if (name == "num_ctx") {
    const int context = number_in<int>(value);
    if (context < 1) fail(Failure::usage, "a context cannot have {} tokens", context);
    parameters.context_ceiling = context;
  } else if (name == "num_gpu") {
    parameters.gpu_layers = number_in<int>(value);
  } else if (name == "num_predict") {
    const int tokens = number_in<int>(value);
    sampling.max_tokens = tokens > 0 ? tokens : -1;
  } else if (name == "seed") {
    sampling.seed = number_in<std::int64_t>(value);
  } else if (name == "stop") {
    if (value.empty()) fail(Failure::usage, "a stop string cannot be empty");
    (sampling.stop ? *sampling.stop : sampling.stop.emplace()).push_back(value);
  } else {
    return turn_knob(real_knobs, parameter, sampling) || turn_knob(whole_knobs, parameter, sampling);
  }
  return true;
}

std::vector<std::string> take_parameters(std::span<const store::Parameter> list, Parameters& parameters) {
  std::vector<std::string> warnings;
  std::set<std::string> unused;
  for (const store::Parameter& parameter : list) {
    try {
      if (!take_parameter(parameter, parameters)) unused.insert(parameter.name);
    } catch (const Error& error) {
      warnings.push_back(fmt::format("the model's parameter {} is ignored: {}", parameter.name, error.what()));
    }
  }
  if (!unused.empty()) {
    warnings.push_back(
        fmt::format("snug ignores the model's parameter{} {}", unused.size() == 1 ? "" : "s", fmt::join(unused, ", ")));
  }
  return warnings;
}

Sampling overlaid(Sampling sampling, const SamplingWishes& wishes) {
  for (const auto& knob : real_knobs) sampling.*knob.value = (wishes.*knob.wish).value_or(sampling.*knob.value);
  for (const auto& knob : whole_knobs) sampling.*knob.value = (wishes.*knob.wish).value_or(sampling.*knob.value);
  sampling.top_k = std::max(sampling.top_k, 0);  // other runners also say "all" with -1
  return sampling;
}

std::uint64_t seed_for(std::int64_t wish) {
  return wish < 0 ? std::random_device()() : static_cast<std::uint64_t>(wish);
}

void keep_under_ceiling(std::variant<plan::Plan, plan::Refusal>& outcome, int ceiling, const graph::Graph& graph,
                        const plan::Machine& machine, plan::Wishes wishes) {
  const auto* chosen = std::get_if<plan::Plan>(&outcome);
  if (chosen != nullptr && chosen->context <= ceiling) return;
  wishes.context = std::min(ceiling, graph.trained_context);
  auto other = plan::make_plan(graph, machine, wishes);
  if (chosen != nullptr || std::holds_alternative<plan::Plan>(other)) outcome = std::move(other);
}

std::string lowered_context_warning(int ceiling, int context, int trained_context, std::string_view remedy) {
  return fmt::format("the model's num_ctx of {} is lowered to {}, {}", ceiling, context,
                     context == trained_context ? "the length that it was trained for"
                                                : fmt::format("to suit this machine; {} asks for more", remedy));
}

}  // namespace snug::service
