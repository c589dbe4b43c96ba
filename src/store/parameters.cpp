#include "store/parameters.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/stop_strings.h"
#include "base/strings.h"
#include "store/text.h"

namespace snug::store {
namespace {

// Those that Ollama has retired are here too, since published models have them.
constexpr std::string_view whole_numbers =
    " num_ctx num_batch num_gpu main_gpu num_thread num_keep num_predict seed top_k repeat_last_n mirostat num_gqa ";
constexpr std::string_view numbers =
    " temperature top_p min_p typical_p repeat_penalty presence_penalty frequency_penalty mirostat_tau mirostat_eta "
    "tfs_z rope_frequency_base rope_frequency_scale ";
constexpr std::string_view switches =
    " use_mmap use_mlock penalize_newline low_vram f16_kv logits_all vocab_only numa ";

template <typename Number>
std::string respelled(const std::string& name, std::string_view value) {
  std::string_view digits = trimmed(value);
  if (digits.starts_with('+')) digits.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (error != std::errc() || end != digits.data() + digits.size() || !std::isfinite(static_cast<double>(number))) {
    fail("{} must be a {}, not '{}'", name, std::is_integral_v<Number> ? "whole number" : "number such as 0.5",
         printable(value));
  }
  return fmt::format("{}", number);
}

}  // namespace

Parameter checked_parameter(std::string_view name, std::string_view value) {
  const std::string key = lower_case(name);
  const auto among = [&](std::string_view names) {
    return key.find(' ') == std::string::npos && names.find(" " + key + " ") != std::string_view::npos;
  };
  if (key == "stop" && value.empty()) fail("a stop string cannot be empty");
  if (key == "stop") return {key, std::string(value)};
  if (among(whole_numbers)) return {key, respelled<std::int64_t>(key, value)};
  if (among(numbers)) return {key, respelled<double>(key, value)};
  if (!among(switches)) fail("there is no parameter '{}'", printable(name));
  const std::string word = lower_case(trimmed(value));
  if (word == "true" || word == "1") return {key, "true"};
  if (word == "false" || word == "0") return {key, "false"};
  fail("{} must be true or false, not '{}'", key, printable(value));
}

void override_parameters(std::vector<Parameter>& parameters, const std::vector<Parameter>& changes) {
  std::erase_if(parameters,
                [&](const Parameter& old) { return std::ranges::count(changes, old.name, &Parameter::name) > 0; });
  parameters.insert(parameters.end(), changes.begin(), changes.end());
}

void check_stops(const Definition& definition) {
  check_stop_count(static_cast<std::size_t>(std::ranges::count(definition.parameters, "stop", &Parameter::name)));
  for (const auto& [name, value] : definition.parameters) {
    if (name == "stop") check_stop_size(value.size());
  }
}

}  // namespace snug::store
