// Filters on whatever can be looped over.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/printing.h"
#include "chat/jinja/strings.h"

namespace snug::chat::jinja {
namespace {

using Self = const Value&;
using With = const Call&;

List items_of(Self value) { return value.iterate().items(); }

// Follows a path such as "function.name" or "0". None is the item itself.
Value follow(Value item, Self path, Self fallback = Value::none()) {
  if (path.is(Type::none)) return item;
  for (const Value& part : path.is_string() ? split(path.text(), Value::string("."), -1, Ends::left) : List{path}) {
    const bool numeric = part.is_string() && call_method("isdigit", part, {}).truthy();
    item = subscript(item, numeric ? apply_filter("int", part, {}) : part);
    if (item.is(Type::undefined) && !fallback.is(Type::none)) item = fallback;
  }
  return item;
}

Value key_of(Self item, Self path, bool case_sensitive) {
  Value key = follow(item, path);
  if (case_sensitive || !key.is_string()) return key;
  return change_case(key.text(), Case::lower);
}

// `paths` may hold several, with commas between.
List sorted(const List& items, Self paths, bool case_sensitive, bool descending) {
  const List columns = paths.is_string() ? split(paths.text(), Value::string(","), -1, Ends::left) : List{paths};
  List keys;
  for (const Value& item : items) {
    List key;
    for (const Value& column : columns) key.push_back(key_of(item, column, case_sensitive));
    keys.emplace_back(std::move(key));
  }
  Vector<std::size_t> order(items.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return descending ? less(keys[b], keys[a]) : less(keys[a], keys[b]);
  });
  List result;
  for (const std::size_t index : order) result.push_back(items[index]);
  return result;
}

Value dictsort(Self self, With call) {
  const Value by = call.get(1, Value::string("key"));
  if (by.view() != "key" && by.view() != "value") fail("'dictsort' sorts by key or by value");
  return sorted(pairs_of(self.dict()), Value::integer(by.view() == "key" ? 0 : 1), call.flag(0), call.flag(2));
}

Value unique(Self self, With call) {
  Dict seen;
  List result;
  for (const Value& item : items_of(self)) {
    seen.set(key_of(item, call.get(1), call.flag(0)), {});
    if (seen.entries().size() > result.size()) result.push_back(item);
  }
  return {std::move(result), Type::generator};
}

template <bool largest>
Value extreme(Self self, With call) {
  const List order = sorted(items_of(self), call.get(1), call.flag(0), largest);
  return order.empty() ? Value() : order.front();
}

Value sum(Self self, With call) {
  Value total = call.get(1, Value::integer(0));
  for (const Value& item : items_of(self)) total = apply_operator("+", total, follow(item, call.get(0)));
  return total;
}

Value join_filter(Self self, With call) {
  List strings = items_of(self);
  for (Value& item : strings) item = to_string(follow(item, call.get(1)));
  return join(strings, to_string(call.get(0, Text())).text());
}

// What is passed on to the filter or test whose name is the argument at `index`.
Arguments arguments_after(With call, std::size_t index) {
  const auto& [positional, named] = call.arguments();
  if (index >= positional.size()) fail("the name of a filter or test is missing");
  return {List(positional.begin() + static_cast<std::ptrdiff_t>(index) + 1, positional.end()), named};
}

Value map(Self self, With call) {
  List items = self.truthy() ? items_of(self) : List();
  const auto& [positional, named] = call.arguments();
  const Value* path = positional.empty() ? named.find(Value::string("attribute")) : nullptr;
  if (path != nullptr) {
    const Value* fallback = named.find(Value::string("default"));
    for (Value& item : items) item = follow(item, *path, fallback != nullptr ? *fallback : Value::none());
  } else {
    // map('map', 'map', ...) recurses without passing through the interpreter.
    thread_local int depth = 0;
    const Nesting nesting(depth, max_syntax_nesting);
    const Arguments rest = arguments_after(call, 0);
    for (Value& item : items) item = apply_filter(call[0].view(), item, rest);
  }
  return {std::move(items), Type::generator};
}

template <bool keep, bool by_attribute>
Value select(Self self, With call) {
  constexpr std::size_t test = by_attribute ? 1 : 0;
  const bool has_test = test < call.arguments().positional.size();
  const Arguments rest = has_test ? arguments_after(call, test) : Arguments();
  List result;
  for (const Value& item : self.truthy() ? items_of(self) : List()) {
    const Value subject = by_attribute ? follow(item, call[0]) : item;
    if ((has_test ? apply_test(call[test].view(), subject, rest) : subject.truthy()) == keep) result.push_back(item);
  }
  return {std::move(result), Type::generator};
}

Value length(Self self, With /*call*/) { return Value::count(self.length(), self.trusted()); }

Value first(Self self, With /*call*/) {
  const Value start = self.iterate(1);
  return start.truthy() ? start.items().front() : Value();
}

Value last(Self self, With /*call*/) {
  if (self.is_string()) return subscript(self, Value::integer(-1));
  return self.length() > 0 ? self.iterate().items().back() : Value();
}

Value reverse(Self self, With /*call*/) {
  if (self.is_string()) return slice(self, Value::none(), Value::none(), Value::integer(-1));
  List items = items_of(self);
  std::reverse(items.begin(), items.end());
  return {std::move(items), self.is(Type::generator) ? Type::list : Type::generator};
}

Value items(Self self, With /*call*/) {
  return {self.is(Type::undefined) ? List() : pairs_of(self.dict()), Type::generator};
}

constexpr Builtin table_of_list_filters[] = {
    {"length", {}, length},
    {"count", {}, length},
    {"list", {}, [](Self self, With) { return self.is(Type::list) ? self : Value(items_of(self)); }},
    {"items", {}, items},
    {"first", {}, first},
    {"last", {}, last},
    {"reverse", {}, reverse},
    {"join", {"d", "attribute"}, join_filter},
    {"map", {"*"}, map},
    {"select", {"*"}, select<true, false>},
    {"reject", {"*"}, select<false, false>},
    {"selectattr", {"*"}, select<true, true>},
    {"rejectattr", {"*"}, select<false, true>},
    {"sort",
     {"reverse", "case_sensitive", "attribute"},
     [](Self self, With call) { return Value(sorted(items_of(self), call.get(2), call.flag(1), call.flag(0))); }},
    {"dictsort", {"case_sensitive", "by", "reverse"}, dictsort},
    {"unique", {"case_sensitive", "attribute"}, unique},
    {"min", {"case_sensitive", "attribute"}, extreme<false>},
    {"max", {"case_sensitive", "attribute"}, extreme<true>},
    {"sum", {"attribute", "start"}, sum},
};

}  // namespace

std::span<const Builtin> list_filters() { return table_of_list_filters; }

}  // namespace snug::chat::jinja
