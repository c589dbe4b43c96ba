#include "chat/jinja/builtins.h"

#include <algorithm>

#include "base/error.h"

namespace snug::chat::jinja {
namespace {

const Builtin* find_in(std::span<const Builtin> table, std::string_view name) {
  Budget::spend(table.size() / 16);
  const auto found = std::find_if(table.begin(), table.end(), [&](const Builtin& entry) { return entry.name == name; });
  return found == table.end() ? nullptr : &*found;
}

Value invoke(const Builtin* builtin, std::string_view kind, std::string_view name, const Value& self,
             const Arguments& arguments) {
  if (builtin == nullptr) fail("there is no {} named '{}'", kind, name);
  Budget::spend();
  return builtin->function(self, Call(*builtin, arguments));
}

}  // namespace

Call::Call(const Builtin& builtin, const Arguments& arguments) : builtin_(&builtin), arguments_(&arguments) {
  if (builtin.parameters[0] == "*") return;
  const auto* const end = std::find(builtin.parameters.begin(), builtin.parameters.end(), "");
  if (std::ssize(arguments.positional) > end - builtin.parameters.begin())
    fail("'{}' has too many arguments", builtin.name);
  for (const auto& [name, value] : arguments.named.entries()) {
    if (std::find(builtin.parameters.begin() + std::ssize(arguments.positional), end, name.view()) == end) {
      fail("'{}' does not expect the argument '{}'", builtin.name, name.view());
    }
  }
}

const Value* Call::find(std::size_t index) const {
  if (index < arguments_->positional.size()) return &arguments_->positional[index];
  if (arguments_->named.entries().empty()) return nullptr;
  return arguments_->named.find(Value::string(builtin_->parameters.at(index)));
}

const Value& Call::operator[](std::size_t index) const {
  const Value* value = find(index);
  if (value == nullptr) fail("'{}' has too few arguments", builtin_->name);
  return *value;
}

Value Call::get(std::size_t index, const Value& fallback) const {
  const Value* value = find(index);
  return value != nullptr ? *value : fallback;
}

std::int64_t Call::integer(std::size_t index, std::int64_t fallback) const {
  const Value value = get(index);
  return value.is(Type::none) ? fallback : value.as_integer();
}

Value apply_filter(std::string_view name, const Value& input, const Arguments& arguments) {
  const Builtin* filter = find_in(scalar_filters(), name);
  return invoke(filter != nullptr ? filter : find_in(list_filters(), name), "filter", name, input, arguments);
}

bool apply_test(std::string_view name, const Value& input, const Arguments& arguments) {
  return invoke(find_in(predicates(), name), "test", name, input, arguments).truthy();
}

Value call_method(std::string_view name, const Value& object, const Arguments& arguments) {
  return invoke(find_in(methods_of(object), name), "method", name, object, arguments);
}

Value call_function(std::string_view name, std::chrono::system_clock::time_point now, const Arguments& arguments) {
  const Value time = Value::integer(std::chrono::system_clock::to_time_t(now));
  return invoke(find_in(functions(), name), "function", name, time, arguments);
}

bool has_method(const Value& object, std::string_view name) { return find_in(methods_of(object), name) != nullptr; }
bool has_function(std::string_view name) { return find_in(functions(), name) != nullptr; }

Value loop_attribute(const Value& loop, const Value& name) {
  const std::string_view word = name.view();
  const List& items = loop.closure().self.items();
  const std::size_t index = loop.closure().index;
  if (word == "index0") return Value::count(index);
  if (word == "index") return Value::count(index + 1);
  if (word == "first") return Value::boolean(index == 0);
  if (word == "last") return Value::boolean(index + 1 == items.size());
  if (word == "length") return Value::count(items.size());
  if (word == "revindex") return Value::count(items.size() - index);
  if (word == "revindex0") return Value::count(items.size() - index - 1);
  if (word == "depth0") return Value::count(loop.closure().depth);
  if (word == "depth") return Value::count(loop.closure().depth + 1);
  if (word == "previtem" && index > 0) return items[index - 1];
  if (word == "nextitem" && index + 1 < items.size()) return items[index + 1];
  if (word == "cycle" || word == "changed") return {Closure{.name = name, .self = loop}, Type::method};
  return Value::undefined(name);
}

List pairs_of(const Dict& dict) {
  List pairs;
  for (const auto& [key, value] : dict.entries()) pairs.emplace_back(List{key, value}, Type::tuple);
  return pairs;
}

}  // namespace snug::chat::jinja
