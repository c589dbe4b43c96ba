// /v1/chat/completions and /v1/completions, which differ only in their prompts and in the shape of a choice.
#include <algorithm>

#include "api/jobs.h"
#include "api/openai/openai.h"
#include "api/readers.h"
#include "api/shapes.h"

namespace snug::api::openai {
namespace {

using service::Delta;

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
struct Sent {
  bool begun = false;
  int tool_calls = 0;
  std::size_t characters = 0;
};

struct Style {
  std::string_view id_prefix;
  std::string_view object;
  bool streams = false;
  std::function<json::Object(const Delta&, Sent&)> choice;  // but for its index and its reason to finish
};

void answer(Call& call, service::Generation job, const Style& style) {
  const Field options = call.body()["stream_options"];
  const bool usage_frame = options["include_usage"].boolean().value_or(false);
  options["include_obfuscation"].accept(false);

  json::Object head{{"id", new_id(style.id_prefix)}, {"object", style.object}, {"created", unix_time()}};
  std::vector<Sent> sent;
  const auto choice_of = [&](const Delta& delta) {
    const auto index = static_cast<std::size_t>(delta.index);
    sent.resize(std::max(sent.size(), index + 1));
    json::Object choice = joined({{"index", index}}, style.choice(delta, sent[index]));
    choice.append("finish_reason", finish_reason(delta));
    sent[index].begun = true;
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

json::Object message_json(const Delta& delta, Sent& sent, bool streams) {
  json::Object message;
  if (!sent.begun) message.append("role", "assistant");
  if (!sent.begun || !delta.text.empty()) {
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
    if (streams) entry.append("index", sent.tool_calls++);
    calls.emplace_back(std::move(entry));
  }
  if (!calls.empty()) message.append("tool_calls", std::move(calls));
  return message;
}

std::size_t characters_in(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; }));
}

json::Object text_logprobs_json(std::span<const service::Logprobs> logprobs, Sent& sent) {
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
    offsets.emplace_back(sent.characters);
    sent.characters += characters_in(token.chosen.bytes);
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

  const auto choice = [streams](const Delta& delta, Sent& sent) -> json::Object {
    json::Value logprobs;
    if (!delta.logprobs.empty()) logprobs = json::Object{{"content", logprobs_json(delta.logprobs)}};
    return {{streams ? "delta" : "message", message_json(delta, sent, streams)}, {"logprobs", logprobs}};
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
  for (service::Raw& prompt : read_prompts(call.body()["prompt"])) {
    echoes.push_back(echo ? text_of(prompt, *model->tokenizer) : "");
    if (suffix.empty()) {
      job.prompts.emplace_back(std::move(prompt));
    } else {
      job.prompts.emplace_back(service::Infill{.prefix = text_of(prompt, *model->tokenizer), .suffix = suffix});
    }
  }

  const auto choice = [&echoes, choices = job.choices](const Delta& delta, Sent& sent) -> json::Object {
    const std::string start = sent.begun ? "" : echoes[static_cast<std::size_t>(delta.index / choices)];
    return {{"text", start + delta.text},
            {"logprobs", delta.logprobs.empty() ? json::Value() : text_logprobs_json(delta.logprobs, sent)}};
  };
  answer(call, std::move(job), {"cmpl-", "text_completion", streams, choice});
}

}  // namespace snug::api::openai
