#include "api/jobs.h"

#include <algorithm>
#include <iterator>
#include <map>

namespace snug::api {
namespace {

void drop_futile_thinking(Call& call, const service::Target& target, service::Chat& chat) {
  if (chat.think != true && chat.effort.empty()) return;
  if (call.service().open(target)->abilities.thinking) return;
  if (chat.think != false) call.warn("this model does not think, so it answers at once");
  chat.think.reset();
  chat.effort.clear();
}

}  // namespace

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
