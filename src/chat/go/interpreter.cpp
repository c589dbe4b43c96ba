#include "chat/go/interpreter.h"

#include <utility>

#include "base/error.h"

namespace snug::chat::go {

using jinja::Budget;
using jinja::List;
using jinja::Type;
using jinja::Value;

Interpreter::Interpreter(const Program& program, Time now, std::size_t max_output, int& line)
    : program_(program), now_(now), max_output_(max_output), line_(line) {}

void Interpreter::run(const Node& body, const Value& context) {
  context_ = context;
  run_template(body, context);
}

void Interpreter::run_template(const Node& body, const Value& dot) {
  List outer = std::exchange(variables_, List(program_.slots));
  variables_[0] = dot;
  execute(body, dot);
  variables_ = std::move(outer);
}

Interpreter::Flow Interpreter::execute(const Node& node, const Value& dot) {
  const jinja::Nesting nesting(depth_, jinja::max_depth);
  Budget::spend();
  line_ = node.line;
  switch (node.kind) {
    case Kind::list:
      for (const Node& child : node.children) {
        if (const Flow flow = execute(child, dot); flow != Flow::on) return flow;
      }
      break;
    case Kind::text:
      out_.append(node.text);
      break;
    case Kind::action:
      if (const Value value = evaluate(node.children[0], dot); node.children[0].slots.empty()) {
        value.is(Type::undefined) ? out_.append("<no value>") : print(value, out_);
      }
      break;
    case Kind::if_:
    case Kind::with: {
      const Value value = evaluate(node.children[0], dot);
      if (!is_true(value)) return execute(node.children[2], dot);
      return execute(node.children[1], node.kind == Kind::with ? value : dot);
    }
    case Kind::range:
      return execute_range(node, dot);
    case Kind::call: {
      Budget::spend_on_bytes(node.text.size());
      const auto found = program_.defined.find(node.text);
      if (found == program_.defined.end()) fail("the template {} is not defined", node.text);
      run_template(found->second, node.children.empty() ? Value() : evaluate(node.children[0], dot));
      break;
    }
    default:
      return node.kind == Kind::break_ ? Flow::break_ : Flow::continue_;
  }
  if (out_.size() > max_output_) fail("it writes more than {} bytes", max_output_);
  return Flow::on;
}

Interpreter::Flow Interpreter::execute_range(const Node& node, const Value& dot) {
  const std::vector<std::size_t>& slots = node.children[0].slots;
  const Value source = evaluate(node.children[0], dot);
  const bool is_map = source.is(map_type);
  std::int64_t count = 0;
  if (source.is(Type::integer) && slots.size() < 2) {
    count = source.as_integer();
  } else if (!source.is(Type::undefined)) {
    count = std::ssize(source.items()) / (is_map ? 2 : 1);
  }
  if (count <= 0) return execute(node.children[2], dot);
  for (std::int64_t i = 0; i < count; ++i) {
    const auto at = static_cast<std::size_t>(is_map ? 2 * i + 1 : i);
    const Value item = source.has_items() ? source.items()[at] : Value::integer(i, source.trusted());
    if (slots.size() == 2) variables_[slots.front()] = is_map ? source.items()[at - 1] : Value::integer(i);
    if (!slots.empty()) variables_[slots.back()] = item;
    if (execute(node.children[1], item) == Flow::break_) break;
  }
  return Flow::on;
}

Value Interpreter::result_of(const Node& pipeline, const Value& dot) {
  std::optional<Value> value;
  for (const Node& next : pipeline.children) value = command(next, dot, value);
  for (const std::size_t slot : pipeline.slots) variables_[slot] = *value;
  return *value;
}

Value Interpreter::command(const Node& node, const Value& dot, const std::optional<Value>& piped) {
  const Node& first = node.children.front();
  if (first.kind != Kind::function) {
    if (piped || node.children.size() > 1) fail("it gives arguments to what is not a function");
    return evaluate(first, dot);
  }
  const bool logical = first.text == "and" || first.text == "or";
  List arguments;
  for (std::size_t i = 1; i < node.children.size(); ++i) {
    arguments.push_back(evaluate(node.children[i], dot));
    if (logical && is_true(arguments.back()) == (first.text == "or")) return arguments.back();
  }
  if (piped) arguments.push_back(*piped);
  if (!logical) return call_function(first.text, arguments, now_);
  if (arguments.empty()) fail("{} needs an argument", first.text);
  return arguments.back();
}

Value Interpreter::evaluate(const Node& node, const Value& dot) {
  const jinja::Nesting nesting(depth_, jinja::max_depth);
  Budget::spend();
  Value value = without_fields(node, dot);
  for (const std::string& field : node.fields) {
    if (value.is(map_type)) {
      value = entry_of(value, field);
      continue;
    }
    const bool is_dict = value.is(Type::dict);
    const Value* found = is_dict ? value.dict().find(Value::string(field)) : nullptr;
    if (found == nullptr && !(is_dict && &value.dict() == &context_.dict())) fail("there is no field {} here", field);
    value = found == nullptr ? Value() : Value(*found);
  }
  return value;
}

Value Interpreter::without_fields(const Node& node, const Value& dot) {
  switch (node.kind) {
    case Kind::pipeline:
      return result_of(node, dot);
    case Kind::variable:
      return variables_[static_cast<std::size_t>(node.number)];
    case Kind::function:
      if (!is_function(node.text)) fail("{} needs an argument", node.text);
      return call_function(node.text, {}, now_);
    case Kind::string:
      return Value::string(node.text);
    case Kind::integer:
      return Value::integer(node.number);
    case Kind::boolean:
      return Value::boolean(node.number != 0);
    case Kind::nil:
      return Value::none();
    default:
      return dot;
  }
}

}  // namespace snug::chat::go
