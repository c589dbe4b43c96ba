// /v1/responses. snug stores no response, so each request brings its whole conversation.
#include "api/jobs.h"
#include "api/openai/openai.h"
#include "api/readers.h"
#include "api/shapes.h"
#include "base/strings.h"

namespace snug::api::openai {
namespace {

// One turn of the assistant comes as several items: its reasoning, its text and its calls.
chat::Message& assistants_turn(std::vector<chat::Message>& messages) {
  if (messages.empty() || messages.back().role != "assistant") messages.push_back({.role = "assistant"});
  return messages.back();
}

void read_reasoning(const Field& item, chat::Message& turn) {
  std::vector<Field> parts = item["content"].items();
  if (parts.empty()) parts = item["summary"].items();
  for (const Field& part : parts) append_part(turn.reasoning, required_string(part["text"]));
  pass_over(item["content"]);
  pass_over(item["summary"]);
}

void read_item(const Field& item, std::vector<chat::Message>& messages) {
  for (const char* key : {"id", "status", "phase", "parsed_arguments"}) pass_over(item[key]);
  const std::string type = lower_case(item["type"].string().value_or("message"));
  if (type == "message") {
    const std::string role = read_role(item["role"]);
    if (role != "assistant") messages.push_back({.role = role});
    read_content(item["content"].required(), role == "assistant" ? assistants_turn(messages) : messages.back());
    if (role == "system") join_last(messages);  // as `instructions` and a developer's message are
  } else if (type == "reasoning") {
    read_reasoning(item, assistants_turn(messages));
  } else if (type == "function_call") {
    assistants_turn(messages).tool_calls.push_back(
        {required_string(item["call_id"]), required_string(item["name"]), read_arguments(item["arguments"])});
  } else if (type == "function_call_output") {
    messages.push_back({.role = "tool", .tool_call_id = required_string(item["call_id"])});
    read_content(item["output"].required(), messages.back());
  } else {
    item["type"].refuse("must be message, reasoning, function_call or function_call_output");
  }
}

// Agents offer OpenAI's hosted tools along with their own, and get by without them.
std::vector<chat::Tool> read_functions(Call& call, const Field& tools) {
  std::vector<chat::Tool> functions;
  for (const Field& tool : tools.items()) {
    if (tool["type"].string().value_or("function") == "function") {
      functions.push_back(read_tool(tool));
    } else {
      pass_over(tool);
      call.warn("tools that are not functions are left out");
    }
  }
  return functions;
}

service::Chat read_conversation(Call& call, const Field& body) {
  for (const char* key : {"previous_response_id", "conversation", "prompt"}) {
    if (body[key] && body[key].whole() != json::Value("")) {
      body[key].refuse("cannot be used, since snug stores nothing: send the whole conversation as input");
    }
  }
  service::Chat chat{.tools = read_functions(call, body["tools"])};
  read_tool_choice(body, chat);
  if (const std::string instructions = body["instructions"].string().value_or(""); !instructions.empty()) {
    chat.messages.push_back({.role = "system", .content = instructions});
  }
  const Field input = body["input"];
  if (input.required().is_string()) {
    chat.messages.push_back({.role = "user", .content = *input.string()});
  } else {
    for (const Field& item : input.items()) read_item(item, chat.messages);
  }
  if (chat.messages.empty()) input.refuse("is empty");
  read_template_variables(body, chat);
  read_effort(body["reasoning"]["effort"], chat);
  return chat;
}

service::Generation read_job(Call& call, const Field& body) {
  if (body["background"].boolean() == true) body["background"].refuse("cannot be used, since snug stores nothing");
  service::Generation job = read_generation(body);
  job.prompts.emplace_back(read_conversation(call, body));
  job.sampling.max_tokens = body["max_output_tokens"].integer();
  if (body["text"]["format"]) job.schema = read_output_format(body["text"]["format"]);
  const std::string truncation = lower_case(body["truncation"].string().value_or("disabled"));
  if (truncation != "auto" && truncation != "disabled") body["truncation"].refuse("must be auto or disabled");
  job.truncate = truncation == "auto";
  const int top = body["top_logprobs"].integer().value_or(0);
  if (top != 0) job.top_logprobs = top;
  for (const Field& item : body["include"].items()) {
    // The rest are about hosted tools, or about reasoning that is given in the clear anyway.
    if (item.string() == "message.output_text.logprobs") job.top_logprobs = top;
  }
  body["text"]["verbosity"].accept("medium");
  body["stream_options"]["include_obfuscation"].accept(false);
  pass_over_bookkeeping(body);
  return job;
}

json::Value tool_choice_json(const chat::ToolChoice& choice) {
  if (!choice.name.empty()) return json::Object{{"type", "function"}, {"name", choice.name}};
  if (choice.mode == chat::ToolChoice::Mode::automatic) return "auto";
  return choice.mode == chat::ToolChoice::Mode::none ? "none" : "required";
}

// What a response repeats of its request.
json::Object settings_json(const Field& body, const service::Generation& job) {
  const auto& chat = std::get<service::Chat>(job.prompts.front());
  json::Array tools;
  for (const chat::Tool& tool : chat.tools) {
    tools.emplace_back(json::Object{
        {"type", "function"}, {"name", tool.name}, {"description", tool.description}, {"parameters", tool.parameters}});
  }
  json::Object settings{{"tools", tools},
                        {"tool_choice", tool_choice_json(chat.tool_choice)},
                        {"parallel_tool_calls", chat.tool_choice.parallel},
                        {"truncation", job.truncate ? "auto" : "disabled"},
                        {"store", false}};
  for (const char* key : {"instructions", "temperature", "top_p", "max_output_tokens", "metadata"}) {
    settings.append(key, body[key].whole().value_or(nullptr));
  }
  const json::Value format = body["text"]["format"].whole().value_or(json::Object{{"type", "text"}});
  settings.append("text", json::Object{{"format", format}});
  return settings;
}

// How the events and the item of a run of text are named.
struct TextKind {
  bool is_reasoning;
  const char* list;
  const char* part_type;
  const char* part_event;
  const char* text_event;
};

constexpr TextKind answer_text{false, "content", "output_text", "content_part", "output_text"};
constexpr TextKind reasoning_text{true, "content", "reasoning_text", "content_part", "reasoning_text"};
constexpr TextKind summary_text{true, "summary", "summary_text", "reasoning_summary_part", "reasoning_summary_text"};

// The part, its item, the response and its frame each hold them.
constexpr Bytes copies_of_logprobs = 4;

// Builds the response from the answer's pieces, and tells a stream of each step.
class Writer {
 public:
  Writer(Call& call, json::Object settings, bool streams, const TextKind& reasoning)
      : call_(call), streams_(streams), reasoning_(reasoning), settings_(std::move(settings)) {}

  void start(const service::Usage& usage) {
    settings_.append("model", usage.model);
    for (const char* event : {"created", "in_progress"}) emit(event, {{"response", response("in_progress")}});
  }

  void take(const service::Delta& delta) {
    if (!delta.reasoning.empty()) {
      add_text(reasoning_, delta.reasoning, {});
      if (delta.text.empty()) reasoning_tokens_ += static_cast<int>(delta.tokens.size());
    }
    call_.reserve(copies_of_logprobs * cost_of(delta.logprobs));
    if (!delta.text.empty()) add_text(answer_text, delta.text, logprobs_json(delta.logprobs));
    for (const chat::ToolCall& call : delta.tool_calls) add_call(call);
  }

  void finish(const service::Answers& result) {
    const bool cut = is_cut_short(*result.answers.front().ending);
    const char* status = cut ? "incomplete" : "completed";
    if (output_.empty() && !kind_) open_text(answer_text);
    close_text(status);
    json::Object whole = response(status);
    if (cut) whole.set("incomplete_details", json::Object{{"reason", "max_output_tokens"}});
    whole.set("usage", usage_json(result.usage));
    if (streams_) {
      call_.send_last(frame(status, {{"response", whole}}));
    } else {
      call_.reply(std::move(whole));
    }
  }

 private:
  json::Object usage_json(const service::Usage& usage) const {
    return {{"input_tokens", usage.prompt_tokens},
            {"input_tokens_details", json::Object{{"cached_tokens", usage.reused_tokens}, {"cache_write_tokens", 0}}},
            {"output_tokens", usage.answer_tokens},
            {"output_tokens_details", json::Object{{"reasoning_tokens", reasoning_tokens_}}},
            {"total_tokens", usage.prompt_tokens + usage.answer_tokens}};
  }

  json::Object response(const char* status) const {
    return joined({{"id", id_},
                   {"object", "response"},
                   {"created_at", created_},
                   {"status", status},
                   {"error", nullptr},
                   {"incomplete_details", nullptr},
                   {"output", output_},
                   {"usage", nullptr}},
                  settings_);
  }

  json::Object frame(const std::string& event, const json::Object& fields) {
    return joined({{"type", "response." + event}, {"sequence_number", sequence_++}}, fields);
  }

  void emit(const std::string& event, const json::Object& fields) {
    if (streams_) call_.send(frame(event, fields));
  }

  void emit_for_item(const std::string& event, const json::Object& fields) {
    emit(event, joined({{"item_id", item_id_}, {"output_index", output_.size()}}, fields));
  }

  void emit_for_part(const std::string& event, const json::Object& fields) {
    emit_for_item(event, joined({{std::string(kind_->list) + "_index", 0}}, fields));
  }

  void open_item(const json::Object& item) {
    emit("output_item.added", {{"output_index", output_.size()}, {"item", item}});
  }

  void close_item(json::Object item) {
    emit("output_item.done", {{"output_index", output_.size()}, {"item", item}});
    output_.emplace_back(std::move(item));
  }

  json::Object with_logprobs(json::Object fields, const json::Array& logprobs) const {
    if (!kind_->is_reasoning) fields.append("logprobs", logprobs);
    return fields;
  }

  json::Object part() const {
    json::Object part = with_logprobs({{"type", kind_->part_type}, {"text", text_}}, logprobs_);
    if (!kind_->is_reasoning) part.append("annotations", json::Array());
    return part;
  }

  json::Object text_item(const char* status, json::Array parts) const {
    json::Object item = kind_->is_reasoning ? json::Object{{"type", "reasoning"}, {"summary", json::Array()}}
                                            : json::Object{{"type", "message"}, {"role", "assistant"}};
    item.set("id", item_id_).set("status", status).set(kind_->list, std::move(parts));
    return item;
  }

  void open_text(const TextKind& kind) {
    close_text("completed");
    kind_ = &kind;
    item_id_ = new_id(kind.is_reasoning ? "rs_" : "msg_");
    open_item(text_item("in_progress", {}));
    emit_for_part(std::string(kind.part_event) + ".added", {{"part", part()}});
  }

  void add_text(const TextKind& kind, const std::string& text, const json::Array& logprobs) {
    if (kind_ != &kind) open_text(kind);
    text_ += text;
    logprobs_.insert(logprobs_.end(), logprobs.begin(), logprobs.end());
    emit_for_part(std::string(kind.text_event) + ".delta", with_logprobs({{"delta", text}}, logprobs));
  }

  void close_text(const char* status) {
    if (!kind_) return;
    emit_for_part(std::string(kind_->text_event) + ".done", with_logprobs({{"text", text_}}, logprobs_));
    emit_for_part(std::string(kind_->part_event) + ".done", {{"part", part()}});
    close_item(text_item(status, {part()}));
    kind_ = nullptr;
    text_.clear();
    logprobs_.clear();
  }

  void add_call(const chat::ToolCall& call) {
    close_text("completed");
    item_id_ = new_id("fc_");
    const std::string arguments = json::dump(call.arguments);
    const json::Object item{{"type", "function_call"}, {"id", item_id_}, {"call_id", call.id}, {"name", call.name}};
    open_item(joined(item, {{"status", "in_progress"}, {"arguments", ""}}));
    emit_for_item("function_call_arguments.delta", {{"delta", arguments}});
    emit_for_item("function_call_arguments.done", {{"name", call.name}, {"arguments", arguments}});
    close_item(joined(item, {{"status", "completed"}, {"arguments", arguments}}));
  }

  Call& call_;
  const bool streams_;
  const TextKind& reasoning_;
  const std::string id_ = new_id("resp_");
  const std::int64_t created_ = unix_time();
  json::Object settings_;
  json::Array output_;  // the finished items
  int sequence_ = 0;
  int reasoning_tokens_ = 0;

  std::string item_id_;
  const TextKind* kind_ = nullptr;  // of the open item, if it is text
  std::string text_;
  json::Array logprobs_;
};

}  // namespace

void responses(Call& call) {
  service::Generation job = read_job(call, call.body());
  // A client that asks for a summary shows no other reasoning, so it gets all of it as that.
  const bool summary = call.body()["reasoning"]["summary"].string().has_value();
  Writer writer(call, settings_json(call.body(), job), call.body()["stream"].boolean().value_or(false),
                summary ? summary_text : reasoning_text);
  writer.finish(generate(call, std::move(job),
                         {[&](const service::Usage& usage) { writer.start(usage); },
                          [&](const service::Delta& delta) { writer.take(delta); }}));
}

}  // namespace snug::api::openai
