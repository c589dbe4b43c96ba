// Ollama's routes that run a model.
#include <fmt/format.h>

#include "api/call.h"
#include "api/jobs.h"
#include "api/readers.h"
#include "api/shapes.h"
#include "base/strings.h"

namespace snug::api {
namespace {

using service::Delta;

// Ollama's clients send "" for what is not set.
std::optional<std::string> nonempty(const Field& field) {
  std::optional<std::string> text = field.string();
  if (text && text->empty()) text.reset();
  return text;
}

service::Target target_in(const Field& body) {
  const Field options = body["options"];
  service::Target target{.model = body["model"].string().value_or("")};
  if (target.model.empty()) fail(Failure::usage, "model is required");
  if (const int context = options["num_ctx"].integer().value_or(0); context > 0) target.needs.context = context;
  target.needs.gpu_layers = options["num_gpu"].integer();
  target.needs.keep_alive = read_keep_alive(body["keep_alive"]);
  return target;
}

std::optional<json::Value> read_format(const Field& format) {
  if (format.is_object()) return format.whole();
  const std::string name = format.is_string() ? lower_case(format.string().value_or("")) : "";
  if (name == "json") return json::Object{{"type", "object"}};
  if (format && (!format.is_string() || !name.empty())) format.refuse(R"(must be "json" or a JSON schema)");
  return std::nullopt;
}

void read_think(const Field& think, service::Chat& chat) {
  if (!think.is_string()) {
    chat.think = think.boolean();
    return;
  }
  const std::string level = lower_case(think.string().value_or(""));
  if (level.empty()) return;
  if (level != "low" && level != "medium" && level != "high" && level != "max") {
    think.refuse("must be true, false, low, medium, high or max");
  }
  chat.think = true;
  chat.effort = level == "max" ? "high" : level;
}

std::vector<std::string> read_images(const Field& list) {
  std::vector<std::string> images;
  for (const Field& item : list.items()) images.push_back(decode_image(item));
  return images;
}

chat::Message read_message(const Field& item) {
  return {.role = read_role(item["role"]),
          .content = item["content"].string().value_or(""),
          .reasoning = item["thinking"].string().value_or(""),
          .tool_calls = read_tool_calls(item["tool_calls"]),
          .tool_name = item["tool_name"].string().value_or(""),
          .tool_call_id = item["tool_call_id"].string().value_or(""),
          .images = read_images(item["images"])};
}

// All but the prompt.
service::Generation generation_in(const Field& body) {
  service::Generation job{.target = target_in(body)};
  read_sampling(body["options"], job.sampling);
  if (const auto tokens = body["options"]["num_predict"].integer())
    job.sampling.max_tokens = *tokens > 0 ? *tokens : -1;
  job.schema = read_format(body["format"]);
  job.truncate = body["truncate"].boolean().value_or(true);
  const int top = body["top_logprobs"].integer().value_or(0);
  if (body["logprobs"].boolean().value_or(false)) {
    job.top_logprobs = top;
  } else if (top != 0) {
    body["top_logprobs"].refuse("needs logprobs to be true");
  }
  return job;
}

std::int64_t nanoseconds(service::Seconds time) {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(time).count();
}

// The two routes differ only in how a frame holds its piece of the answer.
class Frames {
 public:
  enum class Shape { response, message };
  Frames(std::string model, Shape shape) : model_(std::move(model)), shape_(shape) {}

  json::Object next(const Delta& delta) {
    json::Object frame{{"model", model_}, {"created_at", rfc3339(std::chrono::system_clock::now())}};
    if (shape_ == Shape::message) {
      frame.append("message", message(delta));
    } else {
      frame.append("response", delta.text);
      if (!delta.reasoning.empty()) frame.append("thinking", delta.reasoning);
    }
    frame.append("done", false);
    if (!delta.logprobs.empty()) frame.append("logprobs", logprobs_json(delta.logprobs));
    return frame;
  }

  json::Object last(const Delta& delta, std::string_view reason) {
    return next(delta).set("done", true).set("done_reason", reason);
  }

 private:
  json::Object message(const Delta& delta) {
    json::Object message{{"role", "assistant"}, {"content", delta.text}};
    if (!delta.reasoning.empty()) message.append("thinking", delta.reasoning);
    json::Array calls;
    for (const chat::ToolCall& call : delta.tool_calls) {
      json::Object function{{"index", calls_sent_++}, {"name", call.name}, {"arguments", call.arguments}};
      calls.emplace_back(json::Object{{"id", call.id}, {"function", std::move(function)}});
    }
    if (!calls.empty()) message.append("tool_calls", std::move(calls));
    return message;
  }

  std::string model_;
  Shape shape_;
  int calls_sent_ = 0;
};

void add_usage(const service::Usage& usage, json::Object& document) {
  document.append("total_duration", nanoseconds(usage.total_time));
  document.append("load_duration", nanoseconds(usage.load_time));
  document.append("prompt_eval_count", usage.prompt_tokens);
  if (usage.dropped_tokens > 0) document.append("prompt_dropped_count", usage.dropped_tokens);
}

// Returns which it was.
std::string_view load_or_unload(Call& call, const service::Target& target) {
  call.done_reading();
  if (target.needs.keep_alive == service::Seconds(0)) {
    call.service().unload(target);
    return "unload";
  }
  call.warn(call.service().load(target, call.gone()).warnings);
  return "load";
}

void answer(Call& call, const service::Generation& job, Frames::Shape shape, bool with_context) {
  const bool stream = call.body()["stream"].boolean().value_or(true);
  const bool with_tokens = call.body()["return_tokens"].boolean().value_or(false);
  Frames frames(job.target.model, shape);
  if (job.prompts.empty()) {
    call.reply(frames.last({}, load_or_unload(call, job.target)));
    return;
  }

  service::Listener listener;
  if (stream) {
    listener.delta = [&](const Delta& delta) {
      if (delta.has_content() || !delta.logprobs.empty()) call.send(frames.next(delta));
    };
  }
  service::Answers result = generate_as_asked(call, job, listener);
  const Delta& whole = result.answers.front();
  json::Object last = frames.last(stream ? Delta() : whole,
                                  is_cut_short(whole.ending.value_or(service::Ending::end_token)) ? "length" : "stop");
  if (with_context) {
    result.prompt.insert(result.prompt.end(), whole.tokens.begin(), whole.tokens.end());
    last.append("context", json::array_of(result.prompt));
  }
  if (with_tokens) {
    last.set("tokens", json::array_of(whole.tokens)).set("seed", result.usage.seed);
    last.set("prompt_reused_count", result.usage.reused_tokens).set("context_length", result.usage.context);
  }
  add_usage(result.usage, last);
  last.append("prompt_eval_duration", nanoseconds(result.usage.prompt_time));
  last.append("eval_count", result.usage.answer_tokens);
  last.append("eval_duration", nanoseconds(result.usage.answer_time));
  if (stream) {
    call.send_last(std::move(last));
  } else {
    call.reply(std::move(last));
  }
}

service::Prompt read_prompt(Call& call, bool raw) {
  const Field body = call.body();
  chat::Message question{
      .role = "user", .content = body["prompt"].string().value_or(""), .images = read_images(body["images"])};
  std::optional<std::string> system = nonempty(body["system"]);
  std::optional<std::string> suffix = nonempty(body["suffix"]);
  service::Chat chat{.go_template = nonempty(body["template"]), .earlier = read_tokens(body["context"])};
  read_think(body["think"], chat);
  const bool needs_chat = chat.go_template || !chat.earlier.empty() || !question.images.empty();
  if (raw) {
    if (system || needs_chat || suffix)
      fail(Failure::usage, "raw does not go with template, system, context, images or suffix");
    return service::Raw{std::move(question.content)};
  }
  if (suffix) {
    if (needs_chat) fail(Failure::usage, "suffix does not go with template, context or images");
    if (system) call.warn("system is ignored, since there is a suffix");
    return service::Infill{.prefix = std::move(question.content), .suffix = std::move(*suffix)};
  }
  if (system) chat.messages.push_back({"system", std::move(*system)});
  chat.messages.push_back(std::move(question));
  return chat;
}

void answer_prompt(Call& call) {
  service::Generation job = generation_in(call.body());
  const bool raw = call.body()["raw"].boolean().value_or(false);
  service::Prompt prompt = read_prompt(call, raw);
  const auto* chat = std::get_if<service::Chat>(&prompt);
  const bool empty = chat != nullptr ? chat->messages.back().content.empty() && chat->messages.back().images.empty()
                                     : raw && !nonempty(call.body()["prompt"]);
  if (!empty) job.prompts.push_back(std::move(prompt));
  answer(call, job, Frames::Shape::response, !raw);
}

void answer_chat(Call& call) {
  service::Generation job = generation_in(call.body());
  service::Chat chat{.tools = read_tools(call.body()["tools"])};
  read_think(call.body()["think"], chat);
  for (const Field& item : call.body()["messages"].items()) chat.messages.push_back(read_message(item));
  if (!chat.messages.empty()) job.prompts.emplace_back(std::move(chat));
  answer(call, job, Frames::Shape::message, false);
}

service::Embeddings embed_or_load(Call& call, const service::EmbeddingJob& job) {
  if (!job.inputs.empty()) return embed(call, job);
  load_or_unload(call, job.target);
  return {};
}

void embed_inputs(Call& call) {
  service::EmbeddingJob job{.target = target_in(call.body())};
  job.truncate = call.body()["truncate"].boolean().value_or(true);
  if (const int size = call.body()["dimensions"].integer().value_or(0); size != 0) job.dimensions = size;
  if (const Field input = call.body()["input"]; !input.is_string() || nonempty(input)) {
    for (const Field& item : input.one_or_many()) job.inputs.push_back({required_string(item)});
  }
  const service::Embeddings result = embed_or_load(call, job);
  json::Array vectors;
  for (const std::vector<float>& vector : result.vectors) vectors.emplace_back(json::array_of(vector));
  json::Object document{{"model", job.target.model}};
  document.append("embeddings", std::move(vectors));
  if (!job.inputs.empty()) add_usage(result.usage, document);
  call.reply(std::move(document));
}

void embed_prompt(Call& call) {
  service::EmbeddingJob job{.target = target_in(call.body()), .normalise = false};
  if (auto prompt = nonempty(call.body()["prompt"])) job.inputs.push_back({std::move(*prompt)});
  const service::Embeddings result = embed_or_load(call, job);
  call.reply(json::Object{{"embedding", result.vectors.empty() ? json::Array() : json::array_of(result.vectors[0])}});
}

}  // namespace

std::vector<Route> ollama_model_routes() {
  return {
      {"POST", "/api/generate", Protocol::ollama, answer_prompt},
      {"POST", "/api/chat", Protocol::ollama, answer_chat},
      {"POST", "/api/embed", Protocol::ollama, embed_inputs},
      {"POST", "/api/embeddings", Protocol::ollama, embed_prompt},
  };
}

}  // namespace snug::api
