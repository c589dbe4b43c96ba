#include "api/jobs.h"

#include <algorithm>
#include <charconv>
#include <iterator>
#include <limits>
#include <map>

#include "api/common.h"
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

void drop_futile_thinking(Call& call, const service::Target& target, service::Chat& chat) {
  if (chat.think != true && chat.effort.empty()) return;
  if (call.service().open(target)->abilities.thinking) return;
  if (chat.think != false) call.warn("this model does not think, so it answers at once");
  chat.think.reset();
  chat.effort.clear();
}

}  // namespace

std::string required_string(const Field& field) { return *field.required().string(); }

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

Bytes cost_of(std::span<const service::Logprobs> logprobs) {
  Bytes cost = 0;
  for (const service::Logprobs& token : logprobs) cost += cost_of_small_object * (1 + token.top.size());
  return cost;
}

std::vector<Token> encode_for(Call& call, const text::Tokenizer& tokenizer, const text::Segment& text,
                              bool add_special) {
  call.reserve(cost_of_tokenizing_a_byte * text.text.size());
  std::vector<Token> tokens = tokenizer.encode({&text, 1});
  if (!add_special) return tokens;
  const text::Frame& frame = tokenizer.frame();
  tokens.insert(tokens.begin(), frame.start.begin(), frame.start.end());
  tokens.insert(tokens.end(), frame.end.begin(), frame.end.end());
  return tokens;
}

service::Answers generate(Call& call, service::Generation job, const service::Listener& listener) {
  call.done_reading();
  if (auto* chat = std::get_if<service::Chat>(&job.prompts.front())) drop_futile_thinking(call, job.target, *chat);
  return generate_as_asked(call, job, listener);
}

service::Answers generate_as_asked(Call& call, const service::Generation& job, const service::Listener& listener) {
  call.done_reading();
  const auto started = [&](const service::Usage& usage) {
    call.warn(usage.warnings);
    if (listener.started) listener.started(usage);
  };
  std::map<int, std::vector<service::Logprobs>> kept;
  const auto take = [&](const service::Delta& delta) {
    if (listener.delta) return listener.delta(delta);
    call.reserve(cost_of(delta.logprobs));
    std::ranges::copy(delta.logprobs, std::back_inserter(kept[delta.index]));
  };
  const auto reserve = [&](Bytes size) { call.reserve(size); };
  service::Answers result = call.service().generate(job, {started, take, reserve}, call.gone());
  call.warn(result.usage.warnings);
  for (service::Delta& whole : result.answers) whole.logprobs = std::move(kept[whole.index]);
  return result;
}

service::Embeddings embed(Call& call, const service::EmbeddingJob& job) {
  call.done_reading();
  const auto reserve = [&](std::size_t numbers) { call.reserve(cost_of_number * numbers); };
  service::Embeddings embeddings = call.service().embed(job, reserve, call.gone());
  call.warn(embeddings.usage.warnings);
  return embeddings;
}

// No context limits this prompt, so all of it is tokenized at once.
service::Rendered render(Call& call, const service::Target& target, service::Chat chat) {
  call.done_reading();
  drop_futile_thinking(call, target, chat);
  for (const chat::Message& message : chat.messages) {
    Bytes size = message.content.size() + message.reasoning.size();
    for (const chat::ToolCall& made : message.tool_calls) size += json::dump(made.arguments).size();
    call.reserve(cost_of_tokenizing_a_byte * size);
  }
  for (const chat::Tool& tool : chat.tools) {
    call.reserve(cost_of_tokenizing_a_byte * (tool.description.size() + json::dump(tool.parameters).size()));
  }
  return call.service().render(target, std::move(chat));
}

}  // namespace snug::api
