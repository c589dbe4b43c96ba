// /v1/chat/completions and /v1/completions, which differ only in their prompts and in the shape of a choice.
#include <algorithm>
#include <set>

#include "api/jobs.h"
#include "api/openai/openai.h"
#include "api/readers.h"
#include "api/shapes.h"
#include "base/strings.h"

namespace snug::api::openai {
namespace {

using service::Delta;

chat::Message read_message(const Field& field) {
  chat::Message message{.role = read_role(field["role"])};
  read_content(field["content"], message);
  if (message.role == "assistant") {
    message.reasoning = field["reasoning_content"].string().value_or(field["reasoning"].string().value_or(""));
    message.tool_calls = read_tool_calls(field["tool_calls"]);
    // The Python client adds these copies, and sends them back.
    pass_over(field["parsed"]);
    for (const Field& call : field["tool_calls"].items()) pass_over(call["function"]["parsed_arguments"]);
  } else if (message.role == "tool") {
    message.tool_call_id = field["tool_call_id"].string().value_or("");
    message.tool_name = field["name"].string().value_or("");
  }
  return message;
}

service::Generation read_job(const Field& body) {
  service::Generation job = read_generation(body);
  job.sampling.max_tokens = (body["max_completion_tokens"] | body["max_tokens"] | body["n_predict"]).integer();
  job.choices = body["n"].integer().value_or(1);
  pass_over_bookkeeping(body);
  return job;
}

json::Value finish_reason(const Delta& delta) {
  if (!delta.ending) return nullptr;
  if (*delta.ending == service::Ending::tool_calls) return "tool_calls";
  return is_cut_short(*delta.ending) ? "length" : "stop";
}

json::Object usage_json(const service::Usage& usage) {
  return {{"prompt_tokens", usage.prompt_tokens},
          {"completion_tokens", usage.answer_tokens},
          {"total_tokens", usage.prompt_tokens + usage.answer_tokens},
          {"prompt_tokens_details", json::Object{{"cached_tokens", usage.reused_tokens}}}};
}

// What has gone out so far for one choice.
struct Progress {
  bool begun = false;
  int tool_calls = 0;
  std::size_t characters = 0;
};

struct Style {
  std::string_view id_prefix;
  std::string_view object;
  bool streams = false;
  std::function<json::Object(const Delta&, Progress&)> choice;  // but for its index and its reason to finish
};

void answer(Call& call, service::Generation job, const Style& style) {
  const Field options = call.body()["stream_options"];
  const bool usage_frame = options["include_usage"].boolean().value_or(false);
  options["include_obfuscation"].accept(false);

  json::Object head{{"id", new_id(style.id_prefix)}, {"object", style.object}, {"created", unix_time()}};
  std::vector<Progress> progress;
  const auto choice_of = [&](const Delta& delta) {
    const auto index = static_cast<std::size_t>(delta.index);
    progress.resize(std::max(progress.size(), index + 1));
    json::Object choice = joined({{"index", index}}, style.choice(delta, progress[index]));
    choice.append("finish_reason", finish_reason(delta));
    progress[index].begun = true;
    return choice;
  };
  const auto frame_of = [&](json::Array choices) {
    json::Object frame = head;
    frame.append("choices", std::move(choices));
    return frame;
  };

  if (!style.streams) {
    const service::Answers result = generate(call, std::move(job));
    json::Array choices;
    for (const Delta& whole : result.answers) choices.emplace_back(choice_of(whole));
    head.append("model", result.usage.model);
    call.reply(joined(frame_of(std::move(choices)),
                      {{"usage", usage_json(result.usage)}, {"timings", timings_json(result.usage)}}));
    return;
  }

  const int choices = job.choices;
  const std::size_t prompts = job.prompts.size();
  std::size_t unfinished = 0;
  json::Object last;  // waits for the timings and the warnings
  const auto started = [&](const service::Usage& usage) {
    head.append("model", usage.model);
    unfinished = prompts * static_cast<std::size_t>(choices);
    for (int index = 0; index < static_cast<int>(unfinished); ++index) {
      call.send(frame_of({choice_of({.index = index})}));
    }
  };
  const auto take = [&](Delta delta) {
    const std::optional<service::Ending> ending = std::exchange(delta.ending, std::nullopt);
    if (delta.has_content() || !delta.logprobs.empty()) {
      call.send(frame_of({choice_of(delta)}));
    }
    if (!ending) return;
    last = frame_of({choice_of({.index = delta.index, .ending = ending})});
    if (--unfinished > 0 || usage_frame) call.send(last);
  };
  const service::Usage usage = generate(call, std::move(job), {started, take}).usage;
  if (usage_frame) last = joined(frame_of({}), {{"usage", usage_json(usage)}});
  last.append("timings", timings_json(usage));
  call.send_last(std::move(last));
}

json::Object message_json(const Delta& delta, Progress& progress, bool streams) {
  json::Object message;
  if (!progress.begun) message.append("role", "assistant");
  if (!progress.begun || !delta.text.empty()) {
    message.append("content", delta.text.empty() && !delta.tool_calls.empty() ? json::Value() : delta.text);
  }
  if (!delta.reasoning.empty()) {
    message.append("reasoning", delta.reasoning);          // where Ollama's clients look
    message.append("reasoning_content", delta.reasoning);  // and llama-server's
  }
  json::Array calls;
  for (const chat::ToolCall& call : delta.tool_calls) {
    json::Object entry{{"id", call.id},
                       {"type", "function"},
                       {"function", json::Object{{"name", call.name}, {"arguments", json::dump(call.arguments)}}}};
    if (streams) entry.append("index", progress.tool_calls++);
    calls.emplace_back(std::move(entry));
  }
  if (!calls.empty()) message.append("tool_calls", std::move(calls));
  return message;
}

std::size_t characters_in(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

json::Object text_logprobs_json(std::span<const service::Logprobs> logprobs, Progress& progress) {
  json::Array tokens;
  json::Array chosen;
  json::Array tops;
  json::Array offsets;
  for (const service::Logprobs& token : logprobs) {
    tokens.emplace_back(token.chosen.bytes);
    chosen.emplace_back(token.chosen.logprob);
    json::Object top;
    for (const service::Likelihood& other : token.top) {
      if (!top.find(other.bytes)) top.append(other.bytes, other.logprob);
    }
    tops.emplace_back(std::move(top));
    offsets.emplace_back(progress.characters);
    progress.characters += characters_in(token.chosen.bytes);
  }
  return {{"tokens", tokens},
          {"token_logprobs", chosen},
          {"top_logprobs", tops},
          {"text_offset", offsets},
          {"content", logprobs_json(logprobs)}};  // llama-server's form
}

std::string text_of(const service::Raw& prompt, const text::Tokenizer& tokenizer) {
  std::string text;
  for (const auto& piece : prompt) {
    const Token* token = std::get_if<Token>(&piece);
    text += token ? tokenizer.spelling(*token) : std::get<std::string>(piece);
  }
  return text;
}

}  // namespace

void read_content(const Field& content, chat::Message& message) {
  for (const Field& part : content.one_or_many()) {
    if (part.is_string()) {
      append_part(message.content, *part.string());
      continue;
    }
    const std::string type = lower_case(required_string(part["type"]));
    if (type == "text" || type == "input_text" || type == "output_text") {
      append_part(message.content, required_string(part["text"]));
      for (const char* key : {"cache_control", "annotations", "logprobs", "parsed"}) pass_over(part[key]);
    } else if (type == "refusal") {
      append_part(message.content, required_string(part["refusal"]));
    } else if (type == "image_url" || type == "input_image") {
      const Field image = part["image_url"];
      message.images.push_back(decode_image(image.is_object() ? image["url"] : image));
      message.image_places.push_back(message.content.size());
      (image.is_object() ? image : part)["detail"].accept("auto");
    } else {
      part["type"].refuse("must be that of a text or an image");
    }
  }
}

namespace {

// Returns the field that has the mode.
Field keep_allowed_tools(const Field& allowed, std::vector<chat::Tool>& tools) {
  std::set<std::string> names;
  for (const Field& tool : allowed["tools"].required().items()) {
    if (tool["type"].string().value_or("function") != "function") continue;
    names.insert(required_string((tool["function"] | tool)["name"]));
  }
  std::erase_if(tools, [&](const chat::Tool& tool) { return !names.contains(tool.name); });
  return allowed["mode"];
}

}  // namespace

void read_tool_choice(const Field& body, service::Chat& chat) {
  using Mode = chat::ToolChoice::Mode;
  chat::ToolChoice& choice = chat.tool_choice;
  choice.parallel = body["parallel_tool_calls"].boolean().value_or(true);
  Field field = body["tool_choice"];
  if (field.is_object()) {
    const std::string type = field["type"].string().value_or("function");
    if (type == "function") {
      choice.mode = Mode::required;
      choice.name = required_string((field["function"] | field)["name"]);
      return;
    }
    if (type != "allowed_tools") field["type"].refuse("must be function or allowed_tools");
    field = keep_allowed_tools(field["allowed_tools"] | field, chat.tools);
  }
  const std::string mode = lower_case(field.string().value_or("auto"));
  if (mode == "none") {
    choice.mode = Mode::none;
  } else if (mode == "required") {
    choice.mode = Mode::required;
  } else if (mode != "auto" && !mode.empty()) {
    field.refuse("must be auto, none, required, or an object that names a function");
  }
}

void read_template_variables(const Field& body, service::Chat& chat) {
  for (const auto& [name, value] : body["chat_template_kwargs"].members()) {
    if (name == "enable_thinking") {
      chat.think = value.boolean();
    } else if (value) {
      chat.template_variables.append(name, *value.whole());
    }
  }
}

void pass_over_bookkeeping(const Field& body) {
  for (const char* key : {"user", "safety_identifier", "metadata", "prompt_cache_key"}) pass_over(body[key]);
  body["store"].accept(false);
  body["service_tier"].accept("auto");
  body["service_tier"].accept("default");
}

service::Chat read_chat(const Field& body) {
  service::Chat chat{.tools = read_tools(body["tools"])};
  read_tool_choice(body, chat);
  for (const Field& message : body["messages"].required().items()) chat.messages.push_back(read_message(message));
  if (chat.messages.empty()) body["messages"].refuse("is empty");
  read_template_variables(body, chat);
  read_effort(body["reasoning_effort"] | body["reasoning"]["effort"], chat);
  body["add_generation_prompt"].accept(true);
  return chat;
}

void chat_completions(Call& call) { answer_chat(call, {}); }

void answer_chat(Call& call, const ChatExtras& extras) {
  const bool streams = call.body()["stream"].boolean().value_or(false);
  service::Generation job = read_job(call.body());
  std::get<service::Chat>(job.prompts.emplace_back(read_chat(call.body()))).go_template = extras.go_template;
  job.truncate = extras.truncate;
  const int top = call.body()["top_logprobs"].integer().value_or(0);
  if (call.body()["logprobs"].boolean().value_or(false) || top != 0) job.top_logprobs = top;
  call.body()["modalities"].accept(json::Array{"text"});
  call.body()["verbosity"].accept("medium");

  const auto choice = [streams](const Delta& delta, Progress& progress) -> json::Object {
    json::Value logprobs;
    if (!delta.logprobs.empty()) logprobs = json::Object{{"content", logprobs_json(delta.logprobs)}};
    return {{streams ? "delta" : "message", message_json(delta, progress, streams)}, {"logprobs", logprobs}};
  };
  answer(call, std::move(job), {"chatcmpl-", streams ? "chat.completion.chunk" : "chat.completion", streams, choice});
}

void completions(Call& call) {
  const bool streams = call.body()["stream"].boolean().value_or(false);
  service::Generation job = read_job(call.body());
  if (const Field logprobs = call.body()["logprobs"] | call.body()["n_probs"]; !logprobs.is_boolean()) {
    job.top_logprobs = logprobs.integer();
  } else if (logprobs.boolean() == true) {  // as for a chat, where clients keep one set of settings for both
    job.top_logprobs = 0;
  }
  call.body()["best_of"].accept(job.choices);
  const std::string suffix = call.body()["suffix"].string().value_or("");
  const bool echo = call.body()["echo"].boolean().value_or(false);
  if (echo && job.top_logprobs) call.body()["echo"].refuse("cannot go with logprobs: snug does not score a prompt");

  const auto model = echo || !suffix.empty() ? call.service().open(job.target) : nullptr;
  std::vector<std::string> echoes;
  for (service::Raw& prompt : read_raws(call.body()["prompt"])) {
    echoes.push_back(echo ? text_of(prompt, *model->tokenizer) : "");
    if (suffix.empty()) {
      job.prompts.emplace_back(std::move(prompt));
    } else {
      job.prompts.emplace_back(service::Infill{.prefix = text_of(prompt, *model->tokenizer), .suffix = suffix});
    }
  }

  const auto choice = [&echoes, choices = job.choices](const Delta& delta, Progress& progress) -> json::Object {
    const std::string start = progress.begun ? "" : echoes[static_cast<std::size_t>(delta.index / choices)];
    return {{"text", start + delta.text},
            {"logprobs", delta.logprobs.empty() ? json::Value() : text_logprobs_json(delta.logprobs, progress)}};
  };
  answer(call, std::move(job), {"cmpl-", "text_completion", streams, choice});
}

}  // namespace snug::api::openai
