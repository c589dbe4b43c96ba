#include "chat/go/template.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "chat/go/interpreter.h"
#include "chat/jinja/template.h"

namespace snug::chat::go {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;

constexpr std::size_t bytes_per_turn = 1024;  // 64 for each of a message's values, as in a Jinja template's input

// `field` is in lower case.
bool mentions(const Node& node, std::string_view field) {
  return std::ranges::any_of(node.fields, [&](const std::string& name) { return lower_case(name) == field; }) ||
         std::ranges::any_of(node.children, [&](const Node& child) { return mentions(child, field); });
}

bool mentions(const Program& program, std::string_view field) {
  return mentions(program.main, field) ||
         std::ranges::any_of(program.defined, [&](const auto& named) { return mentions(named.second, field); });
}

// Drops all that follows the first action with .Response in it, and returns whether there is one.
bool cut_after_response(Node& node) {
  if (node.kind == Kind::action) return mentions(node, "response");
  for (std::size_t i = 0; i < node.children.size(); ++i) {
    if (node.children[i].kind == Kind::pipeline || !cut_after_response(node.children[i])) continue;
    if (node.kind == Kind::list) node.children.resize(i + 1);
    if (node.kind != Kind::list && i == 1) node.children[2].children.clear();
    return true;
  }
  return false;
}

// Neighbours of one role become one turn, but for tools' results.
std::vector<Turn> merged(std::span<const Turn> turns) {
  std::vector<Turn> result;
  for (const Turn& turn : turns) {
    if (result.empty() || result.back().role.view() != turn.role.view() || turn.role.view() == "tool") {
      result.push_back(turn);
    } else {
      result.back().content.append("\n\n");
      result.back().content.append(turn.content);
    }
  }
  return result;
}

Dict context_of(const Text& system, const Text& response) {
  Dict context;
  context.set("System", system);
  context.set("Response", response);
  context.set("Think", Value::boolean(false));
  context.set("ThinkLevel", Text());
  context.set("IsThinkSet", Value::boolean(false));
  return context;
}

Value whole_conversation(const std::vector<Turn>& turns) {
  Text system;
  List messages;
  bool has_system = false;
  for (const Turn& turn : turns) {
    if (turn.role.view() == "system") {
      system.append(has_system ? "\n\n" : "");
      system.append(turn.content);
      has_system = true;
    }
    Dict message;
    message.set("Role", turn.role);
    message.set("Content", turn.content);
    message.set("Thinking", Text());
    message.set("Images", List());
    message.set("ToolCalls", List());
    message.set("ToolName", Text());
    message.set("ToolCallID", Text());
    messages.emplace_back(std::move(message));
  }
  Dict context = context_of(system, Text());
  context.set("Messages", std::move(messages));
  context.set("Tools", Value(List(), jinja::Type::tuple));
  return context;
}

struct Exchange {
  Text system;
  Text prompt;
  Text response;

  Value context() const {
    Dict context = context_of(system, response);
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
  takes_messages_ = mentions(program_, "messages");
  if (takes_messages_) return;
  if (!mentions(program_, "response")) program_.main.children.push_back(parse("{{ .Response }}", line).main);
  last_exchange_ = program_.main;
  cut_after_response(last_exchange_);
}

Text Template::render(std::span<const Turn> turns, Time now) const {
  std::size_t input_bytes = 0;
  for (const Turn& turn : turns) input_bytes += bytes_per_turn + turn.role.size() + turn.content.size();
  const jinja::Limits limits = jinja::Limits::for_input(input_bytes);
  int line = 1;
  try {
    const jinja::Budget budget(limits);
    Interpreter interpreter(program_, now, limits.output_bytes, line);
    if (takes_messages_) {
      interpreter.run(program_.main, whole_conversation(merged(turns)));
    } else {
      const std::vector<Exchange> exchanges = exchanges_in(merged(turns));
      for (const Exchange& exchange : exchanges) {
        interpreter.run(&exchange == &exchanges.back() ? last_exchange_ : program_.main, exchange.context());
      }
    }
    return interpreter.take_output();
  } catch (const Error& error) {
    fail("the Go template stopped at line {}: {}", line, jinja::one_plain_line(error.what()));
  }
}

}  // namespace snug::chat::go
