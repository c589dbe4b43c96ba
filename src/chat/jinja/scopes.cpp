// Variables. As in Jinja, each iteration, macro call and block has its own, and `if` has none.
#include "base/error.h"
#include "chat/jinja/interpreter.h"

namespace snug::chat::jinja {

Interpreter::Inside::Inside(Interpreter& interpreter, ScopeId parent) : scopes_(&interpreter.scopes_) {
  interpreter.scope(parent);
  scopes_->push_back({parent.index, ++interpreter.scopes_opened_});
}

Interpreter::Scope& Interpreter::scope(ScopeId id) {
  if (id.index >= scopes_.size() || scopes_[id.index].serial != id.serial) {
    fail("a macro or loop is used after the end of the block that holds it");
  }
  return scopes_[id.index];
}

Value Interpreter::look_up(std::string_view name) const {
  for (std::size_t index = scopes_.size() - 1;; index = scopes_[index].parent) {
    Budget::spend(1 + scopes_[index].variables.size() / 16);
    for (const Variable& variable : scopes_[index].variables) {
      if (variable.name == name) return variable.value;
    }
    if (index == 0) break;
  }
  const Value key = Value::string(name);
  if (const Value* value = context_->find(key)) return *value;
  return has_function(name) ? Value(Closure{.name = key}, Type::function) : Value::undefined(key);
}

void Interpreter::define(Scope& scope, std::string_view name, Value value) {
  Budget::spend(1 + scope.variables.size() / 16);
  for (Variable& variable : scope.variables) {
    if (variable.name != name) continue;
    variable.value = std::move(value);
    return;
  }
  scope.variables.push_back({name, std::move(value)});
}

void Interpreter::assign(const Node& target, const Value& value) {
  if (target.is(Syntax::name)) {
    define(target.text, value);
  } else if (target.is(Syntax::attribute)) {
    evaluate(target[0]).attributes().set(target.text, value);
  } else {
    const Value parts = value.iterate();
    if (parts.length() != target.children.size()) {
      fail("cannot unpack {} values into {}", parts.length(), target.children.size());
    }
    for (std::size_t i = 0; i < parts.length(); ++i) assign(target[i], parts.items()[i]);
  }
}

}  // namespace snug::chat::jinja
