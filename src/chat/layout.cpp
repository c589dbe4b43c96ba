#include "chat/layout.h"

#include "chat/jinja/printing.h"
#include "chat/tool_schema.h"

namespace snug::chat {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;

Value untrusted(std::string_view text) { return Value::string(text, false); }

Value to_value(const json::Value& value);

Value to_value(const json::Object& object) {
  Dict dict;
  for (const auto& [key, member] : object) dict.set(untrusted(key), to_value(member));
  return dict;
}

Value to_value(const json::Value& value) {
  if (value.boolean() != nullptr) return Value::boolean(*value.boolean());
  if (value.integer() != nullptr) return Value::integer(*value.integer(), false);
  if (value.real() != nullptr) return Value::real(*value.real(), false);
  if (value.string() != nullptr) return untrusted(*value.string());
  if (value.object() != nullptr) return to_value(*value.object());
  if (value.is_null()) return Value::none();
  List list;
  for (const json::Value& item : *value.array()) list.push_back(to_value(item));
  return list;
}

Text as_json(const Value& value) {
  return jinja::to_json(value, {.item_separator = Text(", "), .key_separator = Text(": ")});
}

Value to_value(const ToolCall& call, const Habits& habits) {
  const Value arguments = to_value(call.arguments);
  Dict function;
  function.set("name", untrusted(call.name));
  function.set("arguments", habits.arguments_as_text ? as_json(arguments) : arguments);
  Dict dict;
  dict.set("id", untrusted(call.id));
  dict.set("type", Value::string("function"));
  dict.set("function", std::move(function));
  return dict;
}

// The format's syntax is `json` or `named`.
Text written(std::span<const ToolCall> calls, const CallFormat& format) {
  const bool is_json = format.syntax == Syntax::json;
  Text out;
  for (const ToolCall& call : calls) {
    const bool first = &call == calls.data();
    if (!first) out.append(format.listed && is_json ? ", " : "\n");
    if (first || !format.listed) out.append(format.open + (format.listed && is_json ? "[" : ""));
    if (is_json) {
      out.append(
          as_json(to_value(json::Object{{"name", call.name}, {std::string(format.arguments_key), call.arguments}})));
    } else {
      out.append(format.before);
      out.append(call.name, false);
      out.append(format.between);
      out.append(as_json(to_value(call.arguments)));
      out.append(format.after);
    }
    if (&call == &calls.back() || !format.listed) out.append((format.listed && is_json ? "]" : "") + format.close);
  }
  return out;
}

Value as_content(const Text& text, const Habits& habits) {
  if (!habits.content_as_parts) return text;
  Dict part;
  part.set("type", Value::string("text"));
  part.set("text", text);
  return List{std::move(part)};
}

Dict to_dict(const Message& message, const Habits& habits) {
  Dict dict;
  dict.set("role", Value::string(message.role, is_known_role(message.role)));
  Text content(message.content, false);
  if (habits.calls_in_content) content.append(written(message.tool_calls, *habits.calls_in_content));
  const bool calls = !message.tool_calls.empty() && !habits.calls_in_content;
  dict.set("content",
           calls && content.empty() && habits.no_content_is_none ? Value::none() : as_content(content, habits));
  if (!message.reasoning.empty()) {
    const Value reasoning = untrusted(message.reasoning);
    for (const std::string_view key : {"reasoning_content", "reasoning", "thinking"}) dict.set(key, reasoning);
  }
  if (calls) {
    List list;
    for (const ToolCall& call : message.tool_calls) list.push_back(to_value(call, habits));
    dict.set("tool_calls", std::move(list));
  }
  if (message.role == "tool") {
    dict.set("name", untrusted(message.tool_name));
    dict.set("tool_call_id", untrusted(message.tool_call_id));
  }
  return dict;
}

Dict with_tools(const Message& message, std::span<const Tool> tools, const Habits& habits) {
  const CallFormat& format = *habits.tools_in_system;
  Dict system = to_dict(message, habits);
  List functions;
  for (const Tool& tool : tools) functions.push_back(to_value(*definition_of(tool).find("function")));
  const Text listing = as_json(std::move(functions));
  Text content(message.content, false);
  if (!content.empty()) content.append("\n\n");
  if (format.name == "phi") {
    content.append("You may call these tools.");
    system.set("tools", listing);
  } else {
    const ToolCall example{.name = "tool_name", .arguments = {{"argument_name", "value"}}};
    content.append("You may call these tools:\n");
    content.append(listing);
    content.append("\n\nWrite a call in exactly this form:\n");
    content.append(written({&example, 1}, format));
  }
  system.set("content", as_content(content, habits));
  return system;
}

Value to_value(const Turns& turns, const Habits& habits) {
  std::span<const Message> messages = turns.messages;
  List list;
  if (habits.tools_in_system && !turns.tools.empty()) {
    const bool has_system = !messages.empty() && messages.front().role == "system";
    list.emplace_back(with_tools(has_system ? messages.front() : Message{"system"}, turns.tools, habits));
    messages = messages.subspan(has_system ? 1 : 0);
  }
  for (const Message& message : messages) list.emplace_back(to_dict(message, habits));
  return list;
}

std::variant<jinja::Template, go::Template> parsed(Language language, std::string_view source) {
  if (language == Language::go) return go::Template(source);
  return jinja::Template(source);
}

}  // namespace

Layout::Layout(Language language, std::string_view source, std::string bos, std::string eos)
    : source_(source), parsed_(parsed(language, source)), bos_(std::move(bos)), eos_(std::move(eos)) {}

Text Layout::render(const Turns& turns, const JinjaSettings& settings) const {
  const auto now = std::chrono::system_clock::now();
  if (go_template() != nullptr) return go_template()->render(turns, now);
  List tools;
  for (const Tool& tool : turns.tools) tools.push_back(to_value(definition_of(tool)));
  Dict context;
  context.set("documents", Value::none());
  if (turns.think) {
    for (const std::string_view key : {"enable_thinking", "thinking"}) context.set(key, Value::boolean(*turns.think));
  }
  if (!turns.effort.empty()) context.set("reasoning_effort", untrusted(turns.effort));
  if (settings.variables != nullptr) {
    for (const auto& [key, value] : *settings.variables) context.set(key, to_value(value));
  }
  context.set("messages", to_value(turns, settings.habits));
  context.set("tools", tools.empty() && !settings.habits.no_tools_is_list ? Value::none() : Value(std::move(tools)));
  context.set("add_generation_prompt", Value::boolean(settings.opens_turn));
  context.set("bos_token", Value::string(bos_));
  context.set("eos_token", Value::string(eos_));
  return std::get<jinja::Template>(parsed_).render(context, now);
}

}  // namespace snug::chat
