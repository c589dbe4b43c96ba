#include "chat/chat_template.h"

#include <variant>

#include "base/error.h"
#include "chat/go/template.h"
#include "chat/jinja/template.h"

namespace snug::chat {
namespace {

using jinja::Value;

constexpr std::string_view template_key = "tokenizer.chat_template";

std::string_view source_in(const gguf::Metadata& metadata) {
  if (!ChatTemplate::exists_in(metadata)) fail("the model has no chat template");
  std::string_view source = *metadata.text(template_key);
  constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
  if (source.starts_with(byte_order_mark)) source.remove_prefix(byte_order_mark.size());
  return source;
}

std::string spelling(const text::Tokenizer& tokenizer, std::optional<Token> token) {
  return token ? std::string(tokenizer.spelling(*token)) : "";
}

// Templates build control tokens from roles, as in '<|' + role + '|>', so a role must not be free to spell any.
bool is_known_role(std::string_view role) {
  return role == "system" || role == "user" || role == "assistant" || role == "tool" || role == "developer";
}

Value to_value(std::span<const Message> messages) {
  jinja::List list;
  list.reserve(messages.size());
  for (const Message& message : messages) {
    jinja::Dict dict;
    dict.set("role", Value::string(message.role, is_known_role(message.role)));
    dict.set("content", Value::string(message.content, false));
    list.emplace_back(std::move(dict));
  }
  return list;
}

std::vector<go::Turn> to_turns(std::span<const Message> messages) {
  std::vector<go::Turn> turns;
  turns.reserve(messages.size());
  for (const Message& message : messages)
    turns.push_back({jinja::Text(message.role, is_known_role(message.role)), jinja::Text(message.content, false)});
  return turns;
}

std::vector<text::Segment> to_segments(const jinja::Text& prompt) {
  std::vector<text::Segment> segments;
  std::size_t done = 0;
  const auto take_until = [&](std::size_t end, bool trusted) {
    if (end > done) segments.push_back({std::string(prompt.view().substr(done, end - done)), trusted});
    done = end;
  };
  for (const auto& [begin, end] : prompt.untrusted()) {
    take_until(begin, true);
    take_until(end, false);
  }
  take_until(prompt.size(), true);
  return segments;
}

}  // namespace

struct ChatTemplate::State {
  std::variant<jinja::Template, go::Template> parsed;
  std::string bos;
  std::string eos;
};

bool ChatTemplate::exists_in(const gguf::Metadata& metadata) {
  return !metadata.text(template_key).value_or("").empty();
}

ChatTemplate::ChatTemplate(const gguf::Metadata& metadata, const text::Tokenizer& tokenizer)
    : state_(std::make_unique<State>(State{jinja::Template(source_in(metadata)), spelling(tokenizer, tokenizer.bos()),
                                           spelling(tokenizer, tokenizer.eos())})) {}

ChatTemplate::ChatTemplate(std::string_view go_source)
    : state_(std::make_unique<State>(State{go::Template(go_source)})) {}

ChatTemplate::ChatTemplate(ChatTemplate&&) noexcept = default;
ChatTemplate& ChatTemplate::operator=(ChatTemplate&&) noexcept = default;
ChatTemplate::~ChatTemplate() = default;

std::vector<text::Segment> ChatTemplate::render(std::span<const Message> messages) const {
  const auto now = std::chrono::system_clock::now();
  if (const auto* parsed = std::get_if<go::Template>(&state_->parsed))
    return to_segments(parsed->render(to_turns(messages), now));
  jinja::Dict context;
  context.set("messages", to_value(messages));
  context.set("tools", Value::none());
  context.set("documents", Value::none());
  context.set("add_generation_prompt", Value::boolean(true));
  context.set("bos_token", Value::string(state_->bos));
  context.set("eos_token", Value::string(state_->eos));
  return to_segments(std::get<jinja::Template>(state_->parsed).render(context, now));
}

}  // namespace snug::chat
