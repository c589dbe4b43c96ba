#include "cli/json_output.h"

#include <fmt/chrono.h>
#include <fmt/format.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/strings.h"
#include "cli/bench.h"
#include "cli/conversation.h"
#include "store/manifest.h"

namespace snug::cli {
namespace {

using Json = nlohmann::ordered_json;

// A path in a message need not be UTF-8.
std::string line(const Json& json) { return json.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"; }

Json describe(const plan::DevicePlan& device) {
  constexpr std::array kinds = {"cpu", "gpu", "disk", "remote"};
  const plan::StartPart& start = device.start;
  Json json = {
      {"name", device.name},
      {"kind", kinds.at(static_cast<std::size_t>(device.kind))},
      {"layers", device.layers},
      {"expert_layers", device.expert_layers},
      {"budget", device.budget},
      {"limited_by", device.limited_by},
      {"weights", device.weights},
      {"kv", device.kv},
      {"scratch", device.scratch},
      {"overhead", device.overhead},
      {"total", device.total()},
      {"largest_allocation", device.largest_allocation},
      {"start", {{"layers", start.layers}, {"expert_layers", start.expert_layers}, {"weights", start.weights}}}};
  if (device.kind == plan::DeviceKind::gpu) {
    json["id"] = device.id;
    json["shares_host_memory"] = device.shares_host_memory;
  }
  return json;
}

Json describe(const plan::Alternative& alternative) {
  return {{"flags", alternative.flags},
          {"context", alternative.plan.context},
          {"gpu_layers", plan::layers_on_cards(alternative.plan)},
          {"tokens_per_second", alternative.plan.tokens_per_second}};
}

Json describe_borrowing(const plan::Plan& plan) {
  if (plan.borrowing.device == 0) return nullptr;
  return {{"id", plan.devices[plan.borrowing.device].id}, {"from_tokens", plan.borrowing.from_tokens}};
}

Json describe(const store::Details& details) {
  return {{"family", details.family},
          {"parameter_size", details.parameter_size},
          {"quantization_level", details.quantization}};
}

Json describe(const store::Entry& entry) {
  const std::tm modified = fmt::gmtime(std::chrono::system_clock::to_time_t(entry.modified));
  return {{"name", entry.name},
          {"digest", entry.digest},
          {"size", entry.size},
          {"modified_at", fmt::format("{:%Y-%m-%dT%H:%M:%SZ}", modified)},
          {"details", describe(entry.details)}};
}

Json describe(const store::Message& message) { return {{"role", message.role}, {"content", message.content}}; }

Json describe(const std::vector<store::Parameter>& parameters) {
  return Json::parse(store::parameters_json(parameters));
}

Json describe_each(const auto& items) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(describe(item));
  return list;
}

}  // namespace

std::string to_json(const plan::Plan& plan, std::span<const plan::Alternative> alternatives) {
  return line({{"fits", true},
               {"context", plan.context},
               {"parallel", plan.parallel},
               {"kv_tokens", plan.kv_tokens},
               {"kv_type", lower_case(gguf::info(plan.kv_type).name)},
               {"threads", plan.threads},
               {"batch_tokens", plan.batch_tokens},
               {"draft_tokens", plan.draft_tokens},
               {"start_tokens_per_second", plan.start_tokens_per_second},
               {"tokens_per_second", plan.tokens_per_second},
               {"devices", describe_each(plan.devices)},
               {"borrowing", describe_borrowing(plan)},
               {"alternatives", describe_each(alternatives)}});
}

std::string to_json(const plan::Refusal& refusal) {
  return line({{"fits", false},
               {"needed", refusal.needed},
               {"available", refusal.available},
               {"tokens_per_second", refusal.tokens_per_second},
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

std::string to_json(const store::Listing& listing) { return line({{"models", describe_each(listing.entries)}}); }

std::string to_json(const store::Description& model) {
  const store::Definition& definition = model.definition;
  Json files = Json::array();
  for (const auto& file : model.files) files.push_back(std::filesystem::absolute(file).string());
  return line({{"name", model.name},
               {"files", files},
               {"details", describe(model.details)},
               {"context_length", model.context_length},
               {"embedding_length", model.embedding_length},
               {"template", definition.go_template.value_or("")},
               {"jinja_template", model.jinja_template},
               {"system", definition.system.value_or("")},
               {"parameters", describe(definition.parameters)},
               {"messages", describe_each(definition.messages)},
               {"licenses", definition.licenses}});
}

// There may be millions, and a JSON value for each would take four times the memory.
std::string to_json(std::span<const Token> tokens) { return fmt::format("[{}]\n", fmt::join(tokens, ",")); }

}  // namespace snug::cli
