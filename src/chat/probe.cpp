#include "chat/probe.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "base/strings.h"
#include "chat/call_reader.h"
#include "chat/output_parser.h"

namespace snug::chat {
namespace {

constexpr std::size_t max_marker_bytes = 64;

// No template holds these by chance.
constexpr std::string_view question = "Zq question";
constexpr std::string_view other_argument = "Zq other";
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
std::string prompt_for(const Layout& layout, std::span<const Message> messages, const Habits& habits, bool tools) {
  try {
    const Tool tool = sample_tool();
    return std::string(layout.render({messages, {&tool, tools ? 1U : 0U}}, {.habits = habits}).view());
  } catch (const Error&) {
    return {};
  }
}

// The same, after the user's question.
std::string rendered(const Layout& layout, std::vector<Message> messages, const Habits& habits, bool tools = true) {
  messages.insert(messages.begin(), {"user", std::string(question)});
  return prompt_for(layout, messages, habits, tools);
}

bool shows_every_system_message(const Layout& layout, const Habits& habits) {
  const std::vector<Message> messages = {{"system", "Zq first"},
                                         {"user", std::string(question)},
                                         {"assistant", std::string(answer)},
                                         {"system", "Zq second"},
                                         {"user", "Again"},
                                         {"system", "Zq third"}};
  const std::string prompt = prompt_for(layout, messages, habits, false);
  return std::ranges::all_of(messages, [&](const Message& message) {
    return message.role != "system" || prompt.find(message.content) != npos;
  });
}

std::string with_calls(const Layout& layout, const Habits& habits, const std::vector<ToolCall>& calls) {
  std::vector<Message> messages = {{.role = "assistant", .tool_calls = calls}};
  for (const ToolCall& call : calls) {
    messages.push_back({.role = "tool", .content = "Found", .tool_name = call.name, .tool_call_id = call.id});
  }
  return rendered(layout, messages, habits);
}

bool reads_back(const CallFormat& format, std::string_view prompt) {
  if (format.syntax == Syntax::harmony) return prompt.find("to=functions.") != npos;
  const std::size_t start = format.open.empty() ? prompt.rfind("{\"name\"", prompt.find(argument))
                                                : prompt.rfind(format.open, prompt.find(argument));
  if (start == npos) return false;
  // Some templates forget to close the block, which a model may do too.
  const std::string_view last = trimmed(format.after);
  const std::size_t end = last.empty() ? npos : prompt.find(last, prompt.find(argument));
  OutputParser parser({format}, Opening::answer, {sample_tool()});
  Parsed parsed = parser.push(prompt.substr(start, end == npos ? npos : end + last.size() - start));
  if (parsed.tool_calls.empty()) parsed = parser.finish();
  return !parsed.tool_calls.empty() && parsed.tool_calls[0].arguments == sample_call().arguments;
}

// Whatever stands around a call's JSON, and not around an answer, marks a call.
std::optional<CallFormat> json_format_in(const Layout& layout, std::string_view prompt) {
  const std::string whole = rendered(layout, {{"assistant", std::string(answer)}, {"user", "Again"}}, {});
  const std::string_view other = whole;
  const std::size_t question_at = other.find(question);
  const std::size_t answer_at = other.find(answer, question_at);
  if (answer_at == npos) return std::nullopt;
  const std::string_view turn_start = trimmed(other.substr(question_at, answer_at - question_at));
  const std::string_view turn_end = trimmed(other.substr(answer_at + answer.size())).substr(0, 4);
  const std::size_t start = prompt.find(turn_start);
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
  const std::optional<CallFormat> format = json_format_in(layout, prompt);
  return format && reads_back(*format, prompt) ? format : std::nullopt;
}

bool can_be_written(const CallFormat& format) {
  return format.syntax == Syntax::json || format.syntax == Syntax::named;
}

// Takes up the first of the ways that makes the template show `expected`, and returns that prompt, or none.
template <typename Render>
std::string adopt(Habits& habits, bool Habits::*first, bool Habits::*second, std::string_view expected, Render render) {
  for (const int ways : {0, 1, 2, 3}) {
    Habits tried = habits;
    tried.*first = ways % 2 == 1;
    tried.*second = ways / 2 == 1;
    if (std::string prompt = render(tried); prompt.find(expected) != npos) {
      habits = tried;
      return prompt;
    }
  }
  return {};
}

std::optional<CallFormat> find_calls(const Layout& layout, Habits& habits) {
  const std::string offer = rendered(layout, {}, habits);
  if (offer.empty()) return std::nullopt;
  const std::string prompt = adopt(habits, &Habits::arguments_as_text, &Habits::no_content_is_none, argument,
                                   [&](const Habits& tried) { return with_calls(layout, tried, {sample_call()}); });
  std::optional<CallFormat> format = call_format_of(layout, prompt);
  if (layout.go_template() != nullptr)
    return format ? format : call_format_of(layout, "").value_or(call_format("llama"));
  if (!format) return format;
  const bool shows_tools = offer.find(sample_tool().name) != npos;
  if (!can_be_written(*format) && !shows_tools) return std::nullopt;
  if (!shows_tools) habits.tools_in_system = format;
  if (prompt.empty() && can_be_written(*format)) habits.calls_in_content = format;
  const ToolCall second{"e4d3c2b1a", sample_tool().name, {{"word", other_argument}}};
  habits.one_call_a_message = with_calls(layout, habits, {sample_call(), second}).find(other_argument) == npos;
  return format;
}

}  // namespace

Findings probe(const Layout& layout) {
  Findings found;
  for (const ReasoningFormat& format : reasoning_formats()) {
    if (!found.dialect.reasoning && layout.holds(format.signature)) found.dialect.reasoning = format;
  }
  const go::Template* go = layout.go_template();
  if (go == nullptr) {
    adopt(found.habits, &Habits::no_tools_is_list, &Habits::content_as_parts, question,
          [&](const Habits& tried) { return rendered(layout, {}, tried, false); });
    found.habits.system_only_first = !shows_every_system_message(layout, found.habits);
  }
  if (go != nullptr ? go->mentions("tools") : layout.holds("tool"))
    found.dialect.calls = find_calls(layout, found.habits);
  return found;
}

}  // namespace snug::chat
