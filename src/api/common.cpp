#include "api/common.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <charconv>

#include "base/strings.h"

namespace snug::api {

std::optional<service::Seconds> parse_duration(std::string_view text) {
  using Unit = std::pair<std::string_view, double>;
  static constexpr auto units = std::to_array<Unit>(
      {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"μs", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}});
  constexpr std::string_view digits = "0123456789.";
  const double sign = text.starts_with('-') ? -1 : 1;
  if (text.starts_with('-') || text.starts_with('+')) text.remove_prefix(1);
  if (text == "0") return service::Seconds(0);
  if (text.empty()) return std::nullopt;
  double seconds = 0;
  while (!text.empty()) {
    const std::string_view number = text.substr(0, text.find_first_not_of(digits));
    text.remove_prefix(number.size());
    const auto* unit = std::ranges::find(units, text.substr(0, text.find_first_of(digits)), &Unit::first);
    double count = 0;
    const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), count);
    if (unit == units.end() || error != std::errc() || end != number.data() + number.size()) return std::nullopt;
    text.remove_prefix(unit->first.size());
    seconds += count * unit->second;
  }
  return service::Seconds(sign * seconds);
}

std::optional<service::Seconds> read_keep_alive(const Field& field) {
  constexpr std::chrono::years longest{100};  // a clock's nanoseconds overflow at 292
  if (!field) return std::nullopt;
  const std::optional<service::Seconds> time = field.is_string() ? parse_duration(trimmed(field.string().value_or("")))
                                                                 : service::Seconds(field.number().value_or(0));
  if (!time) field.refuse(R"(must be a number of seconds, or a duration with units such as "1h30m")");
  return *time > longest || time->count() < 0 ? service::Seconds(-1) : *time;
}

chat::Tool read_tool(const Field& item) {
  const std::string type = item["type"].string().value_or("");
  if (!type.empty() && type != "function") item["type"].refuse(R"(must be "function")");
  const Field function = item["function"] | item;
  chat::Tool tool;
  tool.name = function["name"].required().string().value_or("");
  if (tool.name.empty()) function["name"].refuse("cannot be empty");
  tool.description = function["description"].string().value_or("");
  const Field parameters = function["parameters"];
  if (parameters && !parameters.is_object()) parameters.refuse("must be a JSON schema");
  tool.parameters = parameters.whole().value_or(nullptr);
  function["strict"].boolean();  // a schema is always enforced
  return tool;
}

std::vector<chat::Tool> read_tools(const Field& list) {
  std::vector<chat::Tool> tools;
  for (const Field& item : list.items()) tools.push_back(read_tool(item));
  return tools;
}

std::string read_role(const Field& field) {
  std::string role = lower_case(trimmed(field.required().string().value_or("")));
  if (role == "developer") return "system";
  if (role == "system" || role == "user" || role == "assistant" || role == "tool") return role;
  field.refuse("must be system, user, assistant or tool");
}

json::Object read_arguments(const Field& field) {
  json::Value value = field.whole().value_or(json::Object());
  if (const std::string* text = value.string()) {
    try {
      value = trimmed(*text).empty() ? json::Object() : json::parse(*text);
    } catch (const Error& error) {
      field.refuse(fmt::format("does not hold JSON: {}", error.what()));
    }
  }
  if (value.object() == nullptr) field.refuse("must be a JSON object");
  return *value.object();
}

std::vector<chat::ToolCall> read_tool_calls(const Field& list) {
  std::vector<chat::ToolCall> calls;
  for (const Field& item : list.items()) {
    const Field function = item["function"].required();
    calls.push_back({item["id"].string().value_or(""), function["name"].required().string().value_or(""),
                     read_arguments(function["arguments"])});
    // Clients send back what they were given.
    item["type"].string();
    item["index"].integer();
    function["index"].integer();
  }
  return calls;
}

std::vector<Token> read_tokens(const Field& list) {
  std::vector<Token> tokens;
  for (const Field& item : list.items()) tokens.push_back(item.required().integer().value_or(0));
  return tokens;
}

void read_sampling(const Field& object, service::SamplingWishes& wishes) {
  wishes.temperature = object["temperature"].number();
  wishes.top_k = object["top_k"].integer();
  wishes.top_p = object["top_p"].number();
  wishes.min_p = object["min_p"].number();
  wishes.repeat_penalty = object["repeat_penalty"].number();
  wishes.presence_penalty = object["presence_penalty"].number();
  wishes.frequency_penalty = object["frequency_penalty"].number();
  wishes.repeat_last_n = object["repeat_last_n"].integer();
  wishes.seed = object["seed"].integer64();
  if (const Field stop = object["stop"]) {
    std::vector<std::string>& texts = wishes.stop.emplace();
    for (const Field& item : stop.one_or_many()) texts.push_back(item.string().value_or(""));
  }
}

std::string rfc3339(std::chrono::system_clock::time_point time) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(time);
  const auto fraction = std::chrono::duration_cast<std::chrono::microseconds>(time - seconds);
  return fmt::format("{:%FT%T}.{:06}Z", fmt::gmtime(std::chrono::system_clock::to_time_t(seconds)), fraction.count());
}

}  // namespace snug::api
