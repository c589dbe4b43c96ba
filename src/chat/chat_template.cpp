#include "chat/chat_template.h"

#include <algorithm>
#include <array>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "chat/answer_grammar.h"
#include "chat/built_in.h"
#include "chat/call_ids.h"
#include "chat/probe.h"

namespace snug::chat {
namespace {

using jinja::Text;

constexpr std::size_t max_tools = 1024;
constexpr std::size_t max_tool_name_bytes = 256;

std::string_view own_template(const gguf::Metadata& metadata) {
  return without_byte_order_mark(metadata.text("tokenizer.chat_template").value_or(""));
}

Layout layout_of(const gguf::Metadata& metadata, const Overrides& overrides, std::string bos = {},
                 std::string eos = {}) {
  if (!ChatTemplate::exists_in(metadata, overrides)) fail("the model has no chat template");
  if (overrides.renderer.empty() && !overrides.go_template.empty()) return {Language::go, overrides.go_template};
  const std::string_view own = own_template(metadata);
  return {Language::jinja, own.empty() ? built_in_template(overrides.renderer) : std::string(own), std::move(bos),
          std::move(eos)};
}

std::string spelling(const text::Tokenizer& tokenizer, std::optional<Token> token) {
  return token ? std::string(tokenizer.spelling(*token)) : "";
}

std::vector<text::Segment> to_segments(const Text& prompt) {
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

void check_tools(const Options& options) {
  if (options.tools.size() > max_tools) {
    fail(Failure::usage, "there are {} tools; the limit is {}", options.tools.size(), max_tools);
  }
  std::set<std::string_view> names;
  for (const Tool& tool : options.tools) {
    if (tool.name.empty()) fail(Failure::usage, "a tool has no name");
    if (tool.name.size() > max_tool_name_bytes) {
      fail(Failure::usage, "a tool's name has {} bytes; the limit is {}", tool.name.size(), max_tool_name_bytes);
    }
    if (!names.insert(tool.name).second) fail(Failure::usage, "two tools have the name {:?}", tool.name);
  }
  const ToolChoice& choice = options.tool_choice;
  if (choice.mode != ToolChoice::Mode::required) return;
  if (names.empty()) fail(Failure::usage, "tool_choice asks for a call, but there are no tools");
  if (!choice.name.empty() && !names.contains(choice.name)) {
    fail(Failure::usage, "tool_choice names {:?}, which is not among the tools",
         choice.name.substr(0, max_tool_name_bytes));
  }
}

std::span<const Tool> offered(const Options& options) {
  return options.tool_choice.mode == ToolChoice::Mode::none ? std::span<const Tool>() : options.tools;
}

bool names_a_tool(const ToolChoice& choice) {
  return choice.mode == ToolChoice::Mode::required && !choice.name.empty();
}
bool allows_one_call(const ToolChoice& choice) { return !choice.parallel || names_a_tool(choice); }

// A template's own switch counts too, since clients of other servers set that.
std::optional<bool> wish_to_think(const Options& options) {
  for (const std::string_view key : {"enable_thinking", "thinking"}) {
    const json::Value* value = options.variables.find(key);
    if (value != nullptr && value->boolean() != nullptr) return *value->boolean();
  }
  return options.think;
}

// Only the template can open or close the reasoning: a marker that ends a message is text.
bool ends_with_marker(const Text& prompt, std::string_view marker) {
  const std::size_t end = prompt.view().find_last_not_of(" \n") + 1;
  return prompt.view().substr(0, end).ends_with(marker) && prompt.trusted(end - marker.size(), end);
}

void add_paragraph(std::string& text, std::string_view more) {
  text.append(text.empty() || more.empty() ? "" : "\n\n").append(more);
}

// A later one joins its neighbour, so that roles still alternate and calls keep their results. Moving it to the start
// would make the whole prompt new to the cache, and agents send one in most turns.
std::vector<Message> with_one_system_message(std::vector<Message> messages) {
  std::vector<Message> joined;
  std::string held;  // since the assistant's last message
  for (Message& message : messages) {
    if (is_system(message) && !joined.empty()) {
      add_paragraph(joined.back().role == "assistant" ? held : joined.back().content, message.content);
      continue;
    }
    if (!held.empty() && message.role == "assistant") joined.push_back({"user", std::exchange(held, {})});
    if (!held.empty()) {
      add_paragraph(held, message.content);
      message.content = std::exchange(held, {});
    }
    joined.push_back(std::move(message));
  }
  if (!held.empty()) joined.push_back({"user", std::move(held)});
  return joined;
}

}  // namespace

struct ChatTemplate::State {
  State(Layout chosen, std::string_view parser_name, const text::Tokenizer* tokenizer)
      : layout(std::move(chosen)), found(probe(layout)) {
    if (!parser_name.empty() && !apply_built_in_parser(parser_name, found.dialect)) unknown_parser = parser_name;
    if (tokenizer == nullptr) return;
    leading_space = tokenizer->adds_leading_space();
    for (const std::string_view marker : found.dialect.markers()) {
      for (const Token token : tokenizer->encode(std::array{text::Segment{std::string(marker), true}})) {
        const std::string_view text = tokenizer->spelling(token);
        if (tokenizer->piece(token).empty() && !text.empty() && marker.find(text) != std::string_view::npos) {
          found.dialect.controls.emplace(text, token);
        }
      }
    }
  }

  Abilities abilities() const {
    const go::Template* go = layout.go_template();
    return {.tools = found.dialect.calls || !unknown_parser.empty(),
            .thinking = found.dialect.reasoning.has_value(),
            .insert = go != nullptr && go->mentions("suffix")};
  }

  std::vector<Message> prepared(std::span<const Message> given) const {
    std::vector<Message> messages(given.begin(), given.end());
    if (found.habits.system_only_first) messages = with_one_system_message(std::move(messages));
    const Dialect& dialect = found.dialect;
    link_results(messages, dialect.calls && dialect.calls->short_ids);
    for (Message& message : messages) {
      // Harmony's template takes the text before a call for reasoning, and refuses to have both.
      if (!dialect.has_channels() || message.tool_calls.empty() || message.reasoning.empty()) continue;
      if (!message.content.empty()) message.reasoning += "\n\n" + std::exchange(message.content, {});
    }
    return found.habits.one_call_a_message ? with_calls_apart(std::move(messages)) : messages;
  }

  // Jinja templates close every message, so the prompt is cut at a mark that follows `open_end`, one of its strings.
  std::optional<Text> cut_after(std::string& open_end, const Turns& turns, JinjaSettings settings) const {
    const std::string mark = new_call_id(true);
    settings.opens_turn = false;
    open_end += mark;
    const Text whole = layout.render(turns, settings);
    open_end.resize(open_end.size() - mark.size());
    const std::size_t end = whole.view().rfind(mark);
    return end == std::string_view::npos ? std::nullopt : std::optional(whole.slice(0, end));
  }

  Prompt continuing(Message& last, const Turns& turns, const JinjaSettings& settings) const {
    const std::optional<ReasoningFormat>& reasoning = found.dialect.reasoning;
    const bool typed_open = reasoning && trimmed(last.content).starts_with(reasoning->open) &&
                            last.content.find(reasoning->close) == std::string::npos;
    const Opening opening = typed_open ? Opening::reasoning : Opening::answer;
    if (layout.go_template() != nullptr) {
      const Text prompt = layout.render(turns, settings);
      return {to_segments(prompt),
              reasoning && ends_with_marker(prompt, reasoning->open) ? Opening::reasoning : opening, true};
    }
    if (reasoning && last.content.empty()) {
      if (const std::optional<Text> prompt = cut_after(last.reasoning, turns, settings)) {
        return {to_segments(*prompt), Opening::reasoning, true};
      }
    }
    const std::optional<Text> prompt = cut_after(last.content, turns, settings);
    if (!prompt) fail(Failure::usage, "the last message cannot be continued, since the chat template leaves it out");
    return {to_segments(*prompt), opening, true};
  }

  // Some templates have no switch for thinking. Their models are shown reasoning that is over.
  Prompt new_turn(const Turns& turns, const JinjaSettings& settings) const {
    Text prompt = layout.render(turns, settings);
    const Dialect& dialect = found.dialect;
    Opening opening = Opening::turn;
    if (dialect.has_channels()) {
      if (turns.think == false && ends_with_marker(prompt, harmony::next_message)) {
        prompt.append(fmt::format("{}{}{}", dialect.reasoning->open, harmony::end, harmony::next_message));
      }
      if (ends_with_marker(prompt, harmony::body)) {
        opening = ends_with_marker(prompt, dialect.reasoning->open) ? Opening::reasoning : Opening::answer;
      }
    } else if (dialect.reasoning) {
      const bool open = ends_with_marker(prompt, dialect.reasoning->open);
      if (open && turns.think == false) prompt.append(fmt::format("\n{}\n\n", dialect.reasoning->close));
      if (open) opening = Opening::reasoning;
      if (ends_with_marker(prompt, dialect.reasoning->close)) opening = Opening::answer;
    }
    return {to_segments(prompt), opening};
  }

  Layout layout;
  Findings found;
  std::string unknown_parser;
  bool leading_space = false;
};

bool ChatTemplate::exists_in(const gguf::Metadata& metadata, const Overrides& overrides) {
  return !own_template(metadata).empty() || !overrides.go_template.empty() || !overrides.renderer.empty();
}

Abilities ChatTemplate::abilities_of(const gguf::Metadata& metadata, const Overrides& overrides) {
  try {
    return State(layout_of(metadata, overrides, "<s>", "</s>"), overrides.parser, nullptr).abilities();
  } catch (const Error&) {
    return {};
  }
}

ChatTemplate::ChatTemplate(const gguf::Metadata& metadata, const text::Tokenizer& tokenizer, const Overrides& overrides)
    : state_(std::make_unique<State>(
          layout_of(metadata, overrides, spelling(tokenizer, tokenizer.bos()), spelling(tokenizer, tokenizer.eos())),
          overrides.parser, &tokenizer)) {}

ChatTemplate::ChatTemplate(std::string_view go_source, const text::Tokenizer& tokenizer)
    : state_(std::make_unique<State>(Layout(Language::go, go_source), "", &tokenizer)) {}

ChatTemplate::ChatTemplate(std::string_view go_source)
    : state_(std::make_unique<State>(Layout(Language::go, go_source), "", nullptr)) {}

ChatTemplate::ChatTemplate(ChatTemplate&&) noexcept = default;
ChatTemplate& ChatTemplate::operator=(ChatTemplate&&) noexcept = default;
ChatTemplate::~ChatTemplate() = default;

Abilities ChatTemplate::abilities() const { return state_->abilities(); }
std::string_view ChatTemplate::source() const { return state_->layout.source(); }

Prompt ChatTemplate::render(std::span<const Message> messages, const Options& options) const {
  check_tools(options);
  if (!offered(options).empty() && !state_->found.dialect.calls && !state_->unknown_parser.empty()) {
    refuse_parser(state_->unknown_parser);
  }
  const bool own_turn = !messages.empty() && messages.back().role == "assistant" && messages.back().tool_calls.empty();
  const bool continues = own_turn && !(messages.back().content.empty() && messages.back().reasoning.empty());
  std::vector<Message> prepared = state_->prepared(messages.first(messages.size() - (own_turn && !continues ? 1 : 0)));
  std::optional<bool> think = wish_to_think(options);
  if (!think && abilities().thinking) think = true;
  const Turns turns{prepared, offered(options), think, options.effort};
  const JinjaSettings settings{.variables = &options.variables, .habits = state_->found.habits};
  return continues ? state_->continuing(prepared.back(), turns, settings) : state_->new_turn(turns, settings);
}

std::vector<text::Segment> ChatTemplate::render_insert(std::string_view prefix, std::string_view suffix) const {
  if (!abilities().insert) fail(Failure::usage, "the model's template takes no suffix");
  return to_segments(state_->layout.go_template()->render_insert(prefix, suffix, std::chrono::system_clock::now()));
}

OutputParser ChatTemplate::parser(const Prompt& prompt, const Options& options) const {
  const std::span<const Tool> tools = offered(options);
  return {state_->found.dialect, prompt.opening, {tools.begin(), tools.end()}, allows_one_call(options.tool_choice)};
}

grammar::Converted ChatTemplate::grammar(const Prompt& prompt, const Options& options, const json::Value* schema,
                                         std::string_view gbnf) const {
  check_tools(options);
  const ToolChoice& choice = options.tool_choice;
  const bool must_call = choice.mode == ToolChoice::Mode::required;
  if (!must_call && schema == nullptr && gbnf.empty()) return {};
  const Dialect& dialect = state_->found.dialect;
  if (must_call && !dialect.calls)
    fail(Failure::usage, "tool_choice asks for a call, but the model's template has no tools");
  std::span<const Tool> tools = dialect.calls ? offered(options) : std::span<const Tool>();
  if (names_a_tool(choice)) tools = {std::ranges::find(tools, choice.name, &Tool::name), 1};
  return answer_grammar(dialect, {.opening = prompt.opening,
                                  .may_reason = wish_to_think(options).value_or(true),
                                  .leading_space = state_->leading_space && !prompt.continued,
                                  .tools = tools,
                                  .one_call = allows_one_call(choice),
                                  .schema = must_call ? nullptr : schema,
                                  .gbnf = must_call ? "" : gbnf});
}

}  // namespace snug::chat
