#include "chat/probe.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "chat/call_reader.h"
#include "chat/output_parser.h"

namespace snug::chat {
namespace {

constexpr auto npos = std::string_view::npos;
constexpr std::size_t max_marker_bytes = 64;

// No template holds these by chance.
constexpr std::string_view argument = "Zq argument";
constexpr std::string_view answer = "Zq answer";

Tool sample_tool() {
  const json::Object property = {{"type", "string"}, {"description", "Which"}};
  return {"look_up", "Looks a word up",
          json::Object{
              {"type", "object"}, {"properties", json::Object{{"word", property}}}, {"required", json::Array{"word"}}}};
}

ToolCall sample_call() { return {"a1b2c3d4e", "look_up", {{"word", argument}}}; }

// Empty, if the template refuses.
std::string rendered(const Layout& layout, std::span<const Message> messages, const Habits& habits) {
  try {
    return std::string(layout.render({messages, std::array{sample_tool()}}, {.habits = habits}).view());
  } catch (const Error&) {
    return {};
  }
}

std::string with_call(const Layout& layout, const Habits& habits) {
  const ToolCall call = sample_call();
  const std::vector<Message> messages = {
      {"user", "Hello"},
      {.role = "assistant", .tool_calls = {call}},
      {.role = "tool", .content = "Found", .tool_name = call.name, .tool_call_id = call.id}};
  return rendered(layout, messages, habits);
}

std::string with_answer(const Layout& layout) {
  const std::vector<Message> messages = {{"user", "Hello"}, {"assistant", std::string(answer)}, {"user", "Again"}};
  return rendered(layout, messages, {});
}

bool reads_back(const CallFormat& format, std::string_view prompt) {
  if (format.syntax == Syntax::harmony) return prompt.find("to=functions.") != npos;
  const std::size_t start = format.open.empty() ? prompt.rfind("{\"name\"", prompt.find(argument))
                                                : prompt.rfind(format.open, prompt.find(argument));
  if (start == npos) return false;
  const Parsed parsed = OutputParser({format}, Opening::answer, {sample_tool()}).push(prompt.substr(start));
  return !parsed.tool_calls.empty() && parsed.tool_calls[0].arguments == sample_call().arguments;
}

// Whatever stands around a call's JSON, and not around an answer, marks a call.
std::optional<CallFormat> json_format_in(const Layout& layout, std::string_view prompt) {
  const std::string other = with_answer(layout);
  const std::size_t answer_at = other.find(answer);
  if (answer_at == npos) return std::nullopt;
  const std::string_view before_answer = trimmed(std::string_view(other).substr(0, answer_at));
  const std::string_view turn_start =
      before_answer.substr(before_answer.size() - std::min<std::size_t>(before_answer.size(), 12));
  const std::string_view turn_end = trimmed(std::string_view(other).substr(answer_at + answer.size())).substr(0, 4);
  const std::size_t start = prompt.rfind(turn_start, prompt.find(argument));
  if (start == npos) return std::nullopt;

  const std::string_view turn = prompt.substr(start + turn_start.size());
  std::size_t json_at = turn.find('{');
  if (json_at == npos) return std::nullopt;
  CallFormat format{.name = "json", .listed = trimmed(turn.substr(0, json_at)).ends_with('[')};
  if (format.listed) json_at = turn.rfind('[', json_at);
  format.open = trimmed(turn.substr(0, json_at));
  if (format.open.empty() && !format.listed) return call_format("llama");
  const std::string_view rest = turn.substr(json_at + json_size(turn.substr(json_at)));
  const std::string_view close = trimmed(rest.substr(0, rest.find(turn_end)));
  if (!format.open.empty() && close.size() <= max_marker_bytes) format.close = close;
  return format.open.size() <= max_marker_bytes ? std::optional(format) : std::nullopt;
}

// `prompt` is empty if the template does not write calls.
std::optional<CallFormat> call_format_of(const Layout& layout, std::string_view prompt) {
  for (const CallFormat& format : call_formats()) {
    const bool named = layout.holds(format.signature) && (format.name == "phi" || layout.holds(format.open));
    if (named && (prompt.empty() || reads_back(format, prompt))) return format;
  }
  if (prompt.empty()) return layout.go_template() != nullptr ? std::optional(call_format("llama")) : std::nullopt;
  const std::optional<CallFormat> format = json_format_in(layout, prompt);
  return format && reads_back(*format, prompt) ? format : std::nullopt;
}

bool can_be_written(const CallFormat& format) {
  return format.syntax == Syntax::json || format.syntax == Syntax::named;
}

void find_calls(const Layout& layout, Findings& found) {
  std::string prompt;
  for (const Habits& habits : {Habits{}, Habits{.arguments_as_text = true}, Habits{.no_content_is_none = true},
                               Habits{.arguments_as_text = true, .no_content_is_none = true}}) {
    prompt = with_call(layout, habits);
    if (prompt.find(argument) != npos) {
      found.habits = habits;
      break;
    }
    prompt.clear();
  }
  found.dialect.calls = call_format_of(layout, prompt);
  if (!found.dialect.calls) return;
  const bool shows_tools = rendered(layout, std::array{Message{"user", "Hello"}}, {}).find(sample_tool().name) != npos;
  if (layout.go_template() != nullptr) {
    if (!layout.go_template()->mentions("tools")) found.dialect.calls.reset();
  } else if (can_be_written(*found.dialect.calls)) {
    if (!shows_tools) found.habits.tools_in_system = found.dialect.calls;
    if (prompt.empty()) found.habits.calls_in_content = found.dialect.calls;
  } else if (!shows_tools) {
    found.dialect.calls.reset();
  }
}

}  // namespace

Findings probe(const Layout& layout) {
  Findings found;
  for (const ReasoningFormat& format : reasoning_formats()) {
    if (!found.dialect.reasoning && layout.holds(format.signature)) found.dialect.reasoning = format;
  }
  if (layout.holds("tool") || layout.holds("Tool")) find_calls(layout, found);
  return found;
}

}  // namespace snug::chat
