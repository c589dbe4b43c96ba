#include "api/readers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <iterator>
#include <limits>

#include "base/strings.h"
#include "store/base64.h"

namespace snug::api {
namespace {

float read_bias(const Field& value) {
  if (!value.is_boolean()) return *value.required().number();
  if (*value.boolean()) value.refuse("must be a number, or false to ban the token");
  return -std::numeric_limits<float>::infinity();
}

// OpenAI's {"id": bias}, or llama-server's [[id, bias]]. In both, a text may take the place of an id.
std::vector<service::Bias> read_logit_bias(const Field& field) {
  std::vector<service::Bias> biases;
  if (field.is_object()) {
    for (const auto& [key, value] : field.members()) {
      Token token = 0;
      const char* const end = key.data() + key.size();
      const auto [rest, error] = std::from_chars(key.data(), end, token);
      biases.push_back({key, read_bias(value)});
      if (error == std::errc() && rest == end) biases.back().what = token;
    }
    return biases;
  }
  for (const Field& item : field.items()) {
    const std::vector<Field> pair = item.items();
    if (pair.size() != 2) item.refuse("must be a pair of a token and its bias");
    if (pair[0].is_string()) {
      biases.push_back({*pair[0].string(), read_bias(pair[1])});
    } else {
      biases.push_back({*pair[0].required().integer(), read_bias(pair[1])});
    }
  }
  return biases;
}

// Front ends send all of llama-server's settings. These values leave off the features that snug lacks.
void accept_idle_settings(const Field& body) {
  static const json::Object idle{{"dynatemp_range", 0},
                                 {"dynatemp_exponent", 1},
                                 {"typical_p", 1},
                                 {"typ_p", 1},
                                 {"tfs_z", 1},
                                 {"top_n_sigma", -1},
                                 {"xtc_probability", 0},
                                 {"xtc_threshold", 0.1},
                                 {"dry_multiplier", 0},
                                 {"dry_base", 1.75},
                                 {"dry_allowed_length", 2},
                                 {"dry_penalty_last_n", -1},
                                 {"dry_sequence_breakers", json::Array{"\n", ":", "\"", "*"}},
                                 {"mirostat", 0},
                                 {"mirostat_tau", 5},
                                 {"mirostat_eta", 0.1},
                                 {"min_keep", 0},
                                 {"n_keep", 0},
                                 {"n_indent", 0},
                                 {"t_max_predict_ms", 0},
                                 {"id_slot", -1},
                                 {"cache_prompt", true},
                                 {"post_sampling_probs", false},
                                 {"timings_per_token", false},
                                 {"return_progress", false}};
  for (const auto& [key, value] : idle) body[key].accept(value);
}

}  // namespace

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
  tool.name = required_string(function["name"]);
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
  std::string role = lower_case(trimmed(required_string(field)));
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
    calls.push_back(
        {item["id"].string().value_or(""), required_string(function["name"]), read_arguments(function["arguments"])});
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

void append_part(std::string& content, std::string_view part) {
  if (!content.empty() && !part.empty()) content += '\n';
  content += part;
}

void join_last(std::vector<chat::Message>& messages) {
  if (messages.size() < 2 || messages.end()[-2].role != messages.back().role) return;
  chat::Message last = std::move(messages.back());
  messages.pop_back();
  chat::Message& joined = messages.back();
  append_part(joined.content, last.content);
  append_part(joined.reasoning, last.reasoning);
  std::ranges::move(last.tool_calls, std::back_inserter(joined.tool_calls));
  joined.image_places.resize(joined.images.size());
  last.image_places.resize(last.images.size());
  const std::size_t start = joined.content.size() - last.content.size();
  for (const std::size_t place : last.image_places) joined.image_places.push_back(start + place);
  std::ranges::move(last.images, std::back_inserter(joined.images));
}

std::string decode_image(const Field& field) {
  const std::string text = required_string(field);
  std::string_view digits = trimmed(text);
  if (digits.find(':') != std::string_view::npos) {
    const std::string start = lower_case(digits.substr(0, digits.find(',')));
    if (!start.starts_with("data:")) field.refuse("must be a data: URL, since snug fetches no images");
    if (!start.ends_with(";base64") || start.size() == digits.size()) field.refuse("must hold its image in base64");
    digits.remove_prefix(start.size() + 1);
  }
  std::optional<std::string> bytes = store::from_base64(digits);
  if (!bytes || bytes->empty()) field.refuse("is not an image in base64");
  return std::move(*bytes);
}

service::Raw read_raw(const Field& field) {
  service::Raw raw;
  for (const Field& piece : field.one_or_many()) {
    if (piece.is_number()) {
      raw.emplace_back(*piece.integer());
    } else if (piece.is_string()) {
      raw.emplace_back(*piece.string());
    } else {
      piece.refuse("must be a text or a token's id");
    }
  }
  return raw;
}

std::vector<service::Raw> read_raws(const Field& field) {
  const std::vector<Field> items = field.required().one_or_many();
  if (items.empty()) field.refuse("is empty");
  if (std::ranges::any_of(items, &Field::is_number)) return {read_raw(field)};
  std::vector<service::Raw> raws;
  raws.reserve(items.size());
  for (const Field& item : items) raws.push_back(read_raw(item.required()));
  return raws;
}

std::vector<service::Raw> read_prompts(const Field& field) {
  std::vector<service::Raw> raws = read_raws(field);
  if (std::ssize(raws) > service::max_answers) {
    field.refuse(fmt::format("asks for {} answers, and can have from 1 to {}", raws.size(), service::max_answers));
  }
  return raws;
}

std::optional<json::Value> read_output_format(const Field& format) {
  const std::string type = lower_case(format["type"].string().value_or(""));
  if (type.empty() || type == "text") return std::nullopt;
  if (type != "json_object" && type != "json_schema") format["type"].refuse("must be text, json_object or json_schema");
  const Field details = format["json_schema"] | format;
  pass_over(details["name"]);
  pass_over(details["strict"]);  // a schema is always enforced
  if (type == "json_schema") return details["schema"].required().whole();
  return details["schema"].whole().value_or(json::Object{{"type", "object"}});
}

void read_effort(const Field& effort, service::Chat& chat) {
  const std::string level = lower_case(effort.string().value_or(""));
  if (level == "none") {
    chat.think = false;
  } else if (level == "minimal") {
    chat.effort = "low";
  } else if (level == "xhigh" || level == "max") {
    chat.effort = "high";
  } else if (level == "low" || level == "medium" || level == "high") {
    chat.effort = level;
  } else if (!level.empty()) {
    effort.refuse("must be none, minimal, low, medium, high, xhigh or max");
  }
}

std::string read_model_name(const Field& body) {
  // Ollama's own client sends both, and one is empty.
  const std::string model = body["model"].string().value_or("");
  const std::string name = body["name"].string().value_or("");
  if (trimmed(model).empty() && trimmed(name).empty()) fail(Failure::usage, "model is required");
  return trimmed(model).empty() ? name : model;
}

service::Target read_target(const Field& body) {
  return {.model = body["model"].string().value_or(""),
          .needs = {.keep_alive = read_keep_alive(body["keep_alive"])},
          .any_name = true};
}

service::Generation read_generation(const Field& body) {
  service::Generation job{.target = read_target(body)};
  read_sampling(body, job.sampling);
  job.logit_bias = read_logit_bias(body["logit_bias"]);
  job.grammar = body["grammar"].string().value_or("");
  job.schema = read_output_format(body["response_format"]);
  if (!job.schema) job.schema = body["json_schema"].whole();
  job.ignore_end = body["ignore_eos"].boolean().value_or(false);
  accept_idle_settings(body);
  return job;
}

}  // namespace snug::api
