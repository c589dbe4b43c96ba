#include "cli/json_output.h"

#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>

#include "cli/bench.h"
#include "cli/conversation.h"

namespace snug::cli {
namespace {

using Json = nlohmann::ordered_json;

// A path in a message need not be UTF-8.
std::string line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"; }

Json describe(const plan::DevicePlan& device) {
  constexpr std::array kinds = {"cpu", "gpu", "disk", "remote"};
  return {{"name", device.name},
          {"kind", kinds.at(static_cast<std::size_t>(device.kind))},
          {"layers", device.layers},
          {"budget", device.budget},
          {"limited_by", device.limited_by},
          {"weights", device.weights},
          {"kv", device.kv},
          {"scratch", device.scratch},
          {"overhead", device.overhead},
          {"total", device.total()},
          {"largest_allocation", device.largest_allocation}};
}

}  // namespace

std::string to_json(const plan::Plan& plan) {
  Json devices = Json::array();
  for (const plan::DevicePlan& device : plan.devices) devices.push_back(describe(device));
  return line({{"fits", true},
               {"context", plan.context},
               {"parallel", plan.parallel},
               {"threads", plan.threads},
               {"start_tokens_per_second", plan.start_tokens_per_second},
               {"tokens_per_second", plan.tokens_per_second},
               {"devices", devices}});
}

std::string to_json(const plan::Refusal& refusal) {
  return line({{"fits", false},
               {"needed", refusal.needed},
               {"available", refusal.available},
               {"reason", refusal.reason},
               {"suggestions", refusal.suggestions}});
}

std::string to_json(const Answer& answer) {
  return line({{"text", answer.text},
               {"tokens", answer.tokens},
               {"prompt_tokens", answer.prompt_tokens},
               {"done_reason", answer.ending == Ending::stop ? "stop" : "length"}});
}

std::string to_json(const BenchResult& result) {
  return line({{"prompt_tokens_per_second", result.prompt.mean},
               {"gen_tokens_per_second", result.gen.mean},
               {"peak_bytes", result.peak_bytes},
               {"planned_bytes", result.plan.devices.front().total()},
               {"context", result.plan.context},
               {"threads", result.plan.threads}});
}

// There may be millions, and a JSON value for each would take four times the memory.
std::string to_json(std::span<const Token> tokens) { return fmt::format("[{}]\n", fmt::join(tokens, ",")); }

}  // namespace snug::cli
