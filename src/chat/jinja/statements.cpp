#include "base/error.h"
#include "chat/jinja/interpreter.h"
#include "chat/jinja/printing.h"

namespace snug::chat::jinja {

Interpreter::Interpreter(const Dict& context, std::chrono::system_clock::time_point now, std::size_t max_output_bytes,
                         int& line)
    : context_(&context), now_(now), max_output_bytes_(max_output_bytes), line_(&line), scopes_(1) {}

Text Interpreter::run(const Node& root) {
  Text out;
  execute(root, out);
  return out;
}

Interpreter::Flow Interpreter::execute(const Node& node, Text& out) {
  if (node.is(Syntax::absent)) return Flow::onward;
  *line_ = node.line;
  Budget::spend();
  const Nesting nesting(depth_, max_depth);
  switch (node.syntax) {
    case Syntax::block:
      for (const Node& statement : node.children) {
        if (const Flow flow = execute(statement, out); flow != Flow::onward) return flow;
      }
      return Flow::onward;
    case Syntax::branch:
      return execute_branch(node, out);
    case Syntax::loop:
      return execute_loop(node, evaluate(node[1]), here(), 0, out);
    case Syntax::with:
      return execute_with(node, out);
    case Syntax::break_loop:
      return Flow::leave_loop;
    case Syntax::continue_loop:
      return Flow::next_item;
    case Syntax::assign:
      assign(node[0], evaluate(node[1]));
      return Flow::onward;
    default:
      print(node, out);
      return Flow::onward;
  }
}

void Interpreter::print(const Node& node, Text& out) {
  if (node.is(Syntax::data)) {
    out.append(node.text);
  } else {
    out.append(to_string(evaluate(node[0])).text());
  }
  if (out.size() > max_output_bytes_) fail("it writes more than {} bytes", max_output_bytes_);
}

Interpreter::Flow Interpreter::execute_branch(const Node& node, Text& out) {
  for (std::size_t i = 0; i < node.children.size(); i += 2) {
    if (node[i].is(Syntax::absent) || evaluate(node[i]).truthy()) return execute(node[i + 1], out);
  }
  return Flow::onward;
}

Interpreter::Flow Interpreter::execute_with(const Node& node, Text& out) {
  List values;
  for (std::size_t i = 2; i < node.children.size(); i += 2) values.push_back(evaluate(node[i]));
  const Inside inside(*this, here());
  for (std::size_t i = 0; i < values.size(); ++i) assign(node[2 * i + 1], values[i]);
  return execute(node[0], out);
}

Value Interpreter::items_to_visit(const Node& loop, const Value& source) {
  Value all = source.iterate();
  if (loop[2].is(Syntax::absent)) return all;
  List chosen;
  const Inside inside(*this, here());
  for (const Value& item : all.items()) {
    assign(loop[0], item);
    if (evaluate(loop[2]).truthy()) chosen.push_back(item);
  }
  return chosen;
}

Interpreter::Flow Interpreter::execute_loop(const Node& node, const Value& source, ScopeId parent, std::size_t depth,
                                            Text& out) {
  const Inside whole_loop(*this, parent);
  const ScopeId id = here();
  const Value items = items_to_visit(node, source);
  bool finished_one = false;  // Jinja runs `else` unless some iteration reached its end
  for (std::size_t i = 0; i < items.length(); ++i) {
    const Inside iteration(*this, id);
    define("loop", {Closure{.self = items, .node = &node, .scope = id, .index = i, .depth = depth}, Type::loop});
    assign(node[0], items.items()[i]);
    const Flow flow = execute(node[3], out);
    if (flow == Flow::leave_loop) break;
    if (flow == Flow::onward) finished_one = true;
  }
  return finished_one ? Flow::onward : execute(node[4], out);
}

}  // namespace snug::chat::jinja
