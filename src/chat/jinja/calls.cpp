// Calls of filters, tests, methods, functions, macros and recursive loops.
#include <algorithm>

#include "base/error.h"
#include "chat/jinja/interpreter.h"

namespace snug::chat::jinja {
namespace {

bool mentions(const Node& node, std::string_view name) {
  Budget::spend();
  return (node.is(Syntax::name) && node.text == name) ||
         std::any_of(node.children.begin(), node.children.end(),
                     [&](const Node& child) { return mentions(child, name); });
}

// The place among a macro's children, or 0.
std::size_t parameter_named(const Node& macro, std::string_view name) {
  Budget::spend(macro.children.size());
  for (std::size_t i = 1; i < macro.children.size(); ++i) {
    if (macro[i].text == name) return i;
  }
  return 0;
}

}  // namespace

Value Interpreter::evaluate_call(const Node& node) {
  const Value subject = evaluate(node[0]);
  const Arguments arguments = arguments_of(node);
  if (node.is(Syntax::filter)) return apply_filter(node.text, subject, arguments);
  if (node.is(Syntax::test)) return Value::boolean(apply_test(node.text, subject, arguments));
  return call(subject, arguments);
}

Arguments Interpreter::arguments_of(const Node& node) {
  Arguments arguments;
  for (std::size_t i = 1; i < node.children.size(); ++i) {
    if (node[i].is(Syntax::keyword)) {
      arguments.named.set(node[i].text, evaluate(node[i][0]));
    } else {
      arguments.positional.push_back(evaluate(node[i]));
    }
  }
  return arguments;
}

Value Interpreter::make_macro(const Node& node) {
  return {
      Closure{.node = &node, .scope = here(), .varargs = mentions(node, "varargs"), .kwargs = mentions(node, "kwargs")},
      Type::macro};
}

Value Interpreter::call(const Value& callee, const Arguments& arguments) {
  const Closure& closure = callee.closure();
  if (callee.is(Type::macro)) return call_macro(closure, arguments);
  if (callee.is(Type::loop)) return call_loop(closure, arguments);
  const std::string_view name = closure.name.view();
  if (name == "changed") return Value::boolean(changed(closure.self.closure(), arguments));
  if (callee.is(Type::method)) return call_method(name, closure.self, arguments);
  Value result = call_function(name, now_, arguments);
  return name == "namespace" ? Value::name_space(namespaces_.emplace_front(result.dict())) : result;
}

Value Interpreter::call_macro(const Closure& macro, const Arguments& arguments) {
  const Node& node = *macro.node;
  const Inside inside(*this, macro.scope);
  const std::size_t count = node.children.size() - 1;
  const std::size_t given = std::min(count, arguments.positional.size());
  if (macro.varargs) {
    define("varargs",
           {List(arguments.positional.begin() + static_cast<std::ptrdiff_t>(given), arguments.positional.end()),
            Type::tuple});
  } else if (arguments.positional.size() > count) {
    fail("'{}' has too many arguments", node.text);
  }

  Dict extra;
  for (const auto& [name, value] : arguments.named.entries()) {
    if (parameter_named(node, name.view()) > given) continue;
    if (name.view() == "caller") {
      define("caller", value);
    } else if (macro.kwargs) {
      extra.set(name, value);
    } else {
      fail("'{}' does not expect the argument '{}'", node.text, name.view());
    }
  }
  if (macro.kwargs) define("kwargs", std::move(extra));

  for (std::size_t i = 0; i < count; ++i) {
    const Node& parameter = node[i + 1];
    const Value name = Value::string(parameter.text);
    if (const Value* value = i < given ? &arguments.positional[i] : arguments.named.find(name)) {
      define(parameter.text, *value);
    } else {
      define(parameter.text, parameter[0].is(Syntax::absent) ? Value::undefined(name) : evaluate(parameter[0]));
    }
  }
  return run(node[0]);
}

Value Interpreter::call_loop(const Closure& loop, const Arguments& arguments) {
  if (loop.node->text != "recursive") fail("only a recursive loop can be called");
  if (arguments.positional.size() != 1) fail("a recursive loop takes one argument");
  const Nesting nesting(depth_, max_depth);
  const std::size_t parent = scope(loop.scope).parent;
  Text out;
  execute_loop(*loop.node, arguments.positional[0], {parent, scopes_[parent].serial}, loop.depth + 1, out);
  return out;
}

// The last arguments are kept in the loop's own scope, under a name that no template can spell.
bool Interpreter::changed(const Closure& loop, const Arguments& arguments) {
  Scope& holder = scope(loop.scope);
  const Value current(arguments.positional);
  if (!holder.variables.empty() && equal(holder.variables.front().value, current)) return false;
  define(holder, "", current);
  return true;
}

}  // namespace snug::chat::jinja
