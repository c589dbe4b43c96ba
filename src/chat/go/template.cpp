#include "chat/go/template.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "chat/go/interpreter.h"
#include "chat/go/tools.h"
#include "chat/jinja/template.h"
#include "chat/tool_schema.h"

namespace snug::chat::go {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;

constexpr std::size_t bytes_per_turn = 1024;     // 64 for each of a message's values, as in a Jinja template's input
constexpr std::size_t bytes_per_json_byte = 16;  // likewise

struct Turn {
  Text role;
  Text content;
  Text thinking;
  List calls;
  const Message* first;
};

// `field` is in lower case.
bool has_field(const Node& node, std::string_view field) {
  return std::ranges::any_of(node.fields, [&](const std::string& name) { return lower_case(name) == field; }) ||
         std::ranges::any_of(node.children, [&](const Node& child) { return has_field(child, field); });
}

// Drops all that follows the first action with .Response in it, and returns whether there is one.
bool cut_after_response(Node& node) {
  if (node.kind == Kind::action) return has_field(node, "response");
  for (std::size_t i = 0; i < node.children.size(); ++i) {
    if (node.children[i].kind == Kind::pipeline || !cut_after_response(node.children[i])) continue;
    if (node.kind == Kind::list) node.children.resize(i + 1);
    if (node.kind != Kind::list && i == 1) node.children[2].children.clear();
    return true;
  }
  return false;
}

void add_paragraph(Text& text, std::string_view more) {
  text.append("\n\n");
  text.append(more, false);
}

// Neighbours of one role become one turn, but for tools' results.
std::vector<Turn> merged(std::span<const Message> messages) {
  std::vector<Turn> turns;
  for (const Message& message : messages) {
    if (turns.empty() || turns.back().role.view() != message.role || message.role == "tool") {
      turns.push_back(
          {Text(message.role, is_known_role(message.role)), Text(message.content, false), {}, {}, &message});
    } else if (message.tool_calls.empty() || !message.content.empty()) {
      add_paragraph(turns.back().content, message.content);
    }
    Turn& turn = turns.back();
    if (!turn.thinking.empty() && !message.reasoning.empty()) turn.thinking.append("\n\n");
    turn.thinking.append(message.reasoning, false);
    for (const ToolCall& call : message.tool_calls) turn.calls.push_back(call_value(call, turn.calls.size()));
  }
  return turns;
}

std::size_t weight(const Turns& input) {
  std::size_t bytes = 0;
  for (const Message& message : input.messages) {
    bytes += bytes_per_turn + message.role.size() + message.content.size() + message.reasoning.size() +
             message.tool_name.size() + message.tool_call_id.size();
    for (const ToolCall& call : message.tool_calls) {
      bytes += bytes_per_turn + call.name.size() + bytes_per_json_byte * json::dump(call.arguments).size();
    }
  }
  for (const Tool& tool : input.tools) bytes += bytes_per_json_byte * json::dump(definition_of(tool)).size();
  return bytes;
}

Dict context_of(const Turns& input, const Text& system, const Text& response) {
  Dict context;
  context.set("System", system);
  context.set("Response", response);
  context.set("Think", Value::boolean(input.think.value_or(false)));
  context.set("ThinkLevel", Text(input.effort.empty() && input.think == true ? "medium" : input.effort, false));
  context.set("IsThinkSet", Value::boolean(input.think.has_value()));
  return context;
}

Value whole_conversation(const Turns& input) {
  Text system;
  List messages;
  bool has_system = false;
  for (const Turn& turn : merged(input.messages)) {
    if (turn.role.view() == "system") {
      system.append(has_system ? "\n\n" : "");
      system.append(turn.content);
      has_system = true;
    }
    Dict message;
    message.set("Role", turn.role);
    message.set("Content", turn.content);
    message.set("Thinking", turn.thinking);
    message.set("Images", List());
    message.set("ToolCalls", turn.calls);
    message.set("ToolName", Text(turn.first->tool_name, false));
    message.set("ToolCallID", Text(turn.first->tool_call_id, false));
    messages.emplace_back(std::move(message));
  }
  Dict context = context_of(input, system, Text());
  context.set("Messages", std::move(messages));
  context.set("Tools", tools_value(input.tools));
  return context;
}

struct Exchange {
  Text system;
  Text prompt;
  Text response;

  Value context(const Turns& input) const {
    Dict context = context_of(input, system, response);
    context.set("Prompt", prompt);
    return context;
  }
};

std::vector<Exchange> exchanges_in(const std::vector<Turn>& turns) {
  std::vector<Exchange> exchanges(1);
  for (const Turn& turn : turns) {
    const std::string_view role = turn.role.view();
    const bool answered = !exchanges.back().response.empty();
    if ((role == "system" && (answered || !exchanges.back().prompt.empty())) || (role == "user" && answered)) {
      exchanges.emplace_back();
    }
    if (role == "system") exchanges.back().system = turn.content;
    if (role == "user") exchanges.back().prompt = turn.content;
    if (role == "assistant") exchanges.back().response = turn.content;
  }
  return exchanges;
}

}  // namespace

Template::Template(std::string_view source) {
  int line = 1;
  try {
    program_ = parse(source, line);
  } catch (const Error& error) {
    fail("the Go template cannot be read, at line {}: {}", line, jinja::one_plain_line(error.what()));
  }
  takes_messages_ = mentions("messages");
  if (takes_messages_) return;
  if (!mentions("response")) program_.main.children.push_back(parse("{{ .Response }}", line).main);
  last_exchange_ = program_.main;
  cut_after_response(last_exchange_);
}

bool Template::mentions(std::string_view field) const {
  return has_field(program_.main, field) ||
         std::ranges::any_of(program_.defined, [&](const auto& named) { return has_field(named.second, field); });
}

template <typename Run>
Text Template::within_limits(std::size_t input_bytes, Time now, Run run) const {
  const jinja::Limits limits = jinja::Limits::for_input(input_bytes);
  int line = 1;
  try {
    const jinja::Budget budget(limits);
    Interpreter interpreter(program_, now, limits.output_bytes, line);
    run(interpreter);
    return interpreter.take_output();
  } catch (const Error& error) {
    fail("the Go template stopped at line {}: {}", line, jinja::one_plain_line(error.what()));
  }
}

Text Template::render(const Turns& turns, Time now) const {
  return within_limits(weight(turns), now, [&](Interpreter& interpreter) {
    if (takes_messages_) return interpreter.run(program_.main, whole_conversation(turns));
    const std::vector<Exchange> exchanges = exchanges_in(merged(turns.messages));
    for (const Exchange& exchange : exchanges) {
      interpreter.run(&exchange == &exchanges.back() ? last_exchange_ : program_.main, exchange.context(turns));
    }
  });
}

Text Template::render_insert(std::string_view prefix, std::string_view suffix, Time now) const {
  return within_limits(prefix.size() + suffix.size(), now, [&](Interpreter& interpreter) {
    Dict context = context_of({}, {}, {});
    context.set("Prompt", Text(prefix, false));
    context.set("Suffix", Text(suffix, false));
    interpreter.run(program_.main, std::move(context));
  });
}

}  // namespace snug::chat::go
