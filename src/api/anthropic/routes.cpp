// Anthropic's Messages API.
#include <algorithm>

#include "api/jobs.h"
#include "api/readers.h"
#include "api/shapes.h"
#include "base/strings.h"

namespace snug::api {
namespace {

std::string type_of(const Field& block) {
  pass_over(block["cache_control"]);  // every prefix is cached
  return lower_case(required_string(block["type"]));
}

// A block of the kinds that a message, the system prompt and a tool's result may all hold.
void read_plain_block(const Field& block, chat::Message& message) {
  if (block.is_string()) return append_part(message.content, *block.string());
  const std::string type = type_of(block);
  const Field source = block["source"];
  if (type == "text") {
    append_part(message.content, required_string(block["text"]));
    pass_over(block["parsed_output"]);  // the Python client's copy of it
  } else if (type == "image") {
    if (source["type"].string() != "base64") source["type"].refuse("must be base64, since snug fetches no images");
    pass_over(source["media_type"]);
    message.images.push_back(decode_image(source["data"]));
    message.image_places.push_back(message.content.size());
  } else if (type == "document") {
    if (source["type"].string() != "text") source["type"].refuse("must be text: snug reads no other documents");
    pass_over(source["media_type"]);
    for (const char* key : {"title", "context"}) append_part(message.content, block[key].string().value_or(""));
    append_part(message.content, required_string(source["data"]));
  } else {
    block["type"].refuse("is not a kind of block that snug takes here");
  }
}

chat::Message read_tool_result(const Field& block) {
  chat::Message result{.role = "tool", .tool_call_id = required_string(block["tool_use_id"])};
  for (const Field& part : block["content"].one_or_many()) read_plain_block(part, result);
  if (block["is_error"].boolean() != true) return result;
  result.content.insert(0, "Error: ");
  result.image_places.clear();
  return result;
}

// Tools' results are blocks of the user's message here, and messages of their own in a chat.
void read_message(const Field& field, std::vector<chat::Message>& messages) {
  chat::Message message{.role = read_role(field["role"])};
  const std::size_t before = messages.size();
  for (const Field& block : field["content"].required().one_or_many()) {
    const std::string type = block.is_string() ? "text" : type_of(block);
    if (type == "tool_result") {
      messages.push_back(read_tool_result(block));
    } else if (type == "tool_use") {
      pass_over(block["caller"]);
      message.tool_calls.push_back(
          {required_string(block["id"]), required_string(block["name"]), read_arguments(block["input"])});
    } else if (type == "thinking") {
      pass_over(block["signature"]);
      append_part(message.reasoning, required_string(block["thinking"]));
    } else if (type != "redacted_thinking") {
      read_plain_block(block, message);
    }
  }
  const bool only_results = messages.size() > before && message.content.empty() && message.images.empty();
  if (only_results) return;
  messages.push_back(std::move(message));
  if (messages.back().role != "tool") join_last(messages);
}

void read_system(const Field& system, std::vector<chat::Message>& messages) {
  chat::Message message{.role = "system"};
  for (const Field& block : system.one_or_many()) read_plain_block(block, message);
  // Claude Code starts with a line that differs in each request, after which no prefix could be reused.
  if (message.content.starts_with("x-anthropic-billing-header:")) {
    const std::size_t end = message.content.find('\n');
    message.content.erase(0, end == std::string::npos ? end : end + 1);
    message.image_places.clear();
  }
  if (!message.content.empty() || !message.images.empty()) messages.push_back(std::move(message));
}

std::vector<chat::Tool> read_custom_tools(Call& call, const Field& tools) {
  std::vector<chat::Tool> custom;
  for (const Field& tool : tools.items()) {
    if (tool["type"].string().value_or("custom") != "custom") {
      pass_over(tool);
      call.warn("Anthropic's own tools are left out");
      continue;
    }
    for (const char* key : {"cache_control", "strict", "eager_input_streaming"}) pass_over(tool[key]);
    custom.push_back({required_string(tool["name"]), tool["description"].string().value_or(""),
                      tool["input_schema"].whole().value_or(nullptr)});
  }
  return custom;
}

chat::ToolChoice read_tool_choice(const Field& field) {
  using Mode = chat::ToolChoice::Mode;
  chat::ToolChoice choice{.parallel = field["disable_parallel_tool_use"].boolean() != true};
  const std::string type = lower_case(field["type"].string().value_or("auto"));
  if (type == "none") {
    choice.mode = Mode::none;
  } else if (type == "any" || type == "tool") {
    choice.mode = Mode::required;
    if (type == "tool") choice.name = required_string(field["name"]);
  } else if (type != "auto") {
    field["type"].refuse("must be auto, any, tool or none");
  }
  return choice;
}

service::Generation read_job(Call& call, const Field& body) {
  service::Chat chat{.tools = read_custom_tools(call, body["tools"]),
                     .tool_choice = read_tool_choice(body["tool_choice"])};
  read_system(body["system"], chat.messages);
  const std::vector<Field> messages = body["messages"].required().items();
  if (messages.empty()) body["messages"].refuse("is empty");
  for (const Field& message : messages) read_message(message, chat.messages);
  chat.think = lower_case(body["thinking"]["type"].string().value_or("disabled")) != "disabled";
  read_effort(body["output_config"]["effort"], chat);

  service::Generation job{.target = read_target(body)};
  job.prompts.emplace_back(std::move(chat));
  read_sampling(body, job.sampling);
  job.sampling.max_tokens = body["max_tokens"].integer();
  for (const Field& stop : body["stop_sequences"].one_or_many()) {
    if (!job.sampling.stop) job.sampling.stop.emplace();
    job.sampling.stop->push_back(required_string(stop));
  }
  job.schema = read_output_format(body["output_config"]["format"] | body["output_format"]);
  for (const char* key : {"metadata", "cache_control"}) pass_over(body[key]);
  body["service_tier"].accept("auto");
  return job;
}

// The three counts of input add up to the prompt.
json::Object usage_json(const service::Usage& usage) {
  return {{"input_tokens", usage.prompt_tokens - usage.reused_tokens},
          {"cache_read_input_tokens", usage.reused_tokens},
          {"cache_creation_input_tokens", 0},
          {"output_tokens", usage.answer_tokens}};
}

json::Object stop_json(const char* reason, json::Value sequence = nullptr) {
  return {{"stop_reason", reason ? json::Value(reason) : nullptr}, {"stop_sequence", std::move(sequence)}};
}

json::Object stop_json(const service::Delta& answer, const std::vector<std::string>& stop_sequences) {
  switch (*answer.ending) {
    case service::Ending::tool_calls:
      return stop_json("tool_use");
    case service::Ending::token_limit:
      return stop_json("max_tokens");
    case service::Ending::context_full:
      return stop_json("model_context_window_exceeded");
    case service::Ending::stop_string:  // which may be the model's own
      if (std::ranges::count(stop_sequences, answer.stop_string)) return stop_json("stop_sequence", answer.stop_string);
      break;
    case service::Ending::end_token:
      break;
  }
  return stop_json("end_turn");
}

json::Object message_json(json::Array content, const json::Object& stop, const service::Usage& usage) {
  return joined({{"id", new_id("msg_")},
                 {"type", "message"},
                 {"role", "assistant"},
                 {"model", usage.model},
                 {"content", std::move(content)},
                 {"usage", usage_json(usage)}},
                stop);
}

// `kind` is "text" or "thinking".
json::Object text_block(const std::string& kind, const std::string& text) {
  json::Object block{{"type", kind}, {kind, text}};
  if (kind == "thinking") block.append("signature", "");
  return block;
}

json::Object call_block(const chat::ToolCall& call, const json::Object& input) {
  return {{"type", "tool_use"}, {"id", call.id}, {"name", call.name}, {"input", input}};
}

json::Array content_json(const service::Delta& answer) {
  json::Array content;
  if (!answer.reasoning.empty()) content.emplace_back(text_block("thinking", answer.reasoning));
  if (!answer.text.empty()) content.emplace_back(text_block("text", answer.text));
  for (const chat::ToolCall& call : answer.tool_calls) content.emplace_back(call_block(call, call.arguments));
  return content;
}

class BlockStream {
 public:
  explicit BlockStream(Call& call) : call_(call) {}

  void take(const service::Delta& delta) {
    add_text("thinking", delta.reasoning);
    add_text("text", delta.text);
    for (const chat::ToolCall& call : delta.tool_calls) {
      open("tool_use", call_block(call, {}));
      add({{"type", "input_json_delta"}, {"partial_json", json::dump(call.arguments)}});
    }
  }

  void close() {
    if (kind_.empty()) return;
    call_.send({{"type", "content_block_stop"}, {"index", index_++}});
    kind_.clear();
  }

 private:
  void open(const std::string& kind, const json::Object& block) {
    close();
    kind_ = kind;
    call_.send({{"type", "content_block_start"}, {"index", index_}, {"content_block", block}});
  }

  void add(const json::Object& delta) {
    call_.send({{"type", "content_block_delta"}, {"index", index_}, {"delta", delta}});
  }

  void add_text(const std::string& kind, const std::string& text) {
    if (text.empty()) return;
    if (kind != kind_) open(kind, text_block(kind, ""));
    add({{"type", kind + "_delta"}, {kind, text}});
  }

  Call& call_;
  int index_ = 0;
  std::string kind_;  // of the open block
};

void messages(Call& call) {
  service::Generation job = read_job(call, call.body());
  const std::vector<std::string> stop_sequences = job.sampling.stop.value_or(std::vector<std::string>());
  if (call.body()["stream"].boolean() != true) {
    const service::Answers result = generate(call, std::move(job));
    const service::Delta& answer = result.answers.front();
    return call.reply(message_json(content_json(answer), stop_json(answer, stop_sequences), result.usage));
  }

  BlockStream blocks(call);
  const auto started = [&](const service::Usage& usage) {
    call.send({{"type", "message_start"}, {"message", message_json({}, stop_json(nullptr), usage)}});
  };
  const service::Answers result =
      generate(call, std::move(job), {started, [&](const service::Delta& delta) { blocks.take(delta); }});
  blocks.close();
  call.send({{"type", "message_delta"},
             {"delta", stop_json(result.answers.front(), stop_sequences)},
             {"usage", usage_json(result.usage)}});
  call.send_last({{"type", "message_stop"}});
}

void count_tokens(Call& call) {
  service::Generation job = read_job(call, call.body());
  const service::Rendered prompt = render(call, job.target, std::get<service::Chat>(std::move(job.prompts.front())));
  call.reply(json::Object{{"input_tokens", prompt.tokens.size()}});
}

}  // namespace

std::vector<Route> anthropic_routes() {
  return {{"POST", "/v1/messages", Protocol::anthropic, messages},
          {"POST", "/v1/messages/count_tokens", Protocol::anthropic, count_tokens}};
}

}  // namespace snug::api
