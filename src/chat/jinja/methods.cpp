// Python's methods, less those that change their object, which the sandbox forbids.
#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/formatting.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/strings.h"
#include "chat/jinja/unicode.h"

namespace snug::chat::jinja {
namespace {

using Self = const Value&;
using With = const Call&;

template <Ends ends>
Value strip_method(Self self, With call) {
  return {strip(self.text(), call.get(0), ends), self.type()};
}

template <Ends from>
Value split_method(Self self, With call) {
  return split(self.text(), call.get(0), call.integer(1, -1), from);
}

template <Case to>
Value case_method(Self self, With /*call*/) {
  return {change_case(self.text(), to), self.type()};
}

// The part of a string that a method's `start` and `end` select.
Value window(Self self, With call) {
  return call.find(1) == nullptr ? self : slice(self, call.get(1), call.get(2), Value::none());
}

bool has_affix(std::string_view text, std::string_view affix, Ends end) {
  Budget::spend_on_bytes(affix.size());
  return end == Ends::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Ends end>
Value affix_method(Self self, With call) {
  const Value text = window(self, call);
  const List affixes = call[0].is(Type::tuple) ? call[0].items() : List{call[0]};
  return Value::boolean(std::any_of(affixes.begin(), affixes.end(),
                                    [&](Self affix) { return has_affix(text.view(), affix.view(), end); }));
}

template <Ends end>
Value remove_affix(Self self, With call) {
  if (!has_affix(self.view(), call[0].view(), end)) return self;
  const std::size_t begin = end == Ends::left ? call[0].text().size() : 0;
  return self.text().slice(begin, begin + self.text().size() - call[0].text().size());
}

template <Ends from>
std::size_t search(std::string_view text, std::string_view part) {
  return from == Ends::left ? find(text, part) : find_last(text, part, text.size());
}

template <Ends from, bool must_exist>
Value find_method(Self self, With call) {
  const Value text = window(self, call);
  const std::size_t found = search<from>(text.view(), call[0].view());
  if (found == npos && must_exist) fail("the substring is not there");
  if (found == npos) return Value::integer(-1);
  const std::size_t skipped = call.integer(1, 0) == 0 ? 0 : slice(self, Value::none(), call[1], Value::none()).length();
  return Value::count(skipped + Value::string(text.view().substr(0, found)).length(),
                      self.trusted() && call[0].trusted());
}

Value count_method(Self self, With call) {
  const Value text = window(self, call);
  const std::size_t count =
      call[0].text().empty() ? text.length() + 1 : split(text.text(), call[0], -1, Ends::left).size() - 1;
  return Value::count(count, self.trusted() && call[0].trusted());
}

template <Ends from>
Value partition(Self self, With call) {
  const Text& text = self.text();
  if (call[0].text().empty()) fail("the separator is empty");
  const std::size_t found = search<from>(text.view(), call[0].view());
  const std::size_t nowhere = from == Ends::left ? text.size() : 0;
  const std::size_t begin = found == npos ? nowhere : found;
  const std::size_t end = found == npos ? nowhere : found + call[0].text().size();
  return {List{text.slice(0, begin), text.slice(begin, end), text.slice(end, text.size())}, Type::tuple};
}

bool any_character(Self string, bool (*predicate)(char32_t), bool wanted) {
  for (std::size_t offset = 0; offset < string.text().size();) {
    const Character next = character_at(string.view(), offset);
    if (predicate(next.code) == wanted) return true;
    offset += next.size;
  }
  return false;
}

bool is_letter_or_digit(char32_t code) { return is_letter(code) || is_digit(code); }

template <bool (*predicate)(char32_t)>
Value consists_of(Self self, With /*call*/) {
  return Value::boolean(self.truthy() && !any_character(self, predicate, false));
}

template <bool (*wanted)(char32_t), bool (*unwanted)(char32_t)>
Value has_case(Self self, With /*call*/) {
  return Value::boolean(any_character(self, wanted, true) && !any_character(self, unwanted, true));
}

constexpr Builtin string_methods[] = {
    {"strip", {"chars"}, strip_method<Ends::both>},
    {"lstrip", {"chars"}, strip_method<Ends::left>},
    {"rstrip", {"chars"}, strip_method<Ends::right>},
    {"split", {"sep", "maxsplit"}, split_method<Ends::left>},
    {"rsplit", {"sep", "maxsplit"}, split_method<Ends::right>},
    {"splitlines", {"keepends"}, [](Self self, With call) { return Value(split_lines(self.text(), call.flag(0))); }},
    {"partition", {"sep"}, partition<Ends::left>},
    {"rpartition", {"sep"}, partition<Ends::right>},
    {"startswith", {"prefix", "start", "end"}, affix_method<Ends::left>},
    {"endswith", {"suffix", "start", "end"}, affix_method<Ends::right>},
    {"removeprefix", {"prefix"}, remove_affix<Ends::left>},
    {"removesuffix", {"suffix"}, remove_affix<Ends::right>},
    {"find", {"sub", "start", "end"}, find_method<Ends::left, false>},
    {"rfind", {"sub", "start", "end"}, find_method<Ends::right, false>},
    {"index", {"sub", "start", "end"}, find_method<Ends::left, true>},
    {"rindex", {"sub", "start", "end"}, find_method<Ends::right, true>},
    {"count", {"sub", "start", "end"}, count_method},
    {"replace",
     {"old", "new", "count"},
     [](Self self, With call) {
       return Value(replace(self.text(), call[0].view(), call[1].text(), call.integer(2, -1)));
     }},
    {"join", {"iterable"}, [](Self self, With call) { return Value(join(call[0].iterate().items(), self.text())); }},
    {"format", {"*"}, [](Self self, With call) { return Value(brace_format(self.text(), call.arguments())); }},
    {"lower", {}, case_method<Case::lower>},
    {"upper", {}, case_method<Case::upper>},
    {"capitalize", {}, case_method<Case::capitalized>},
    {"title", {}, case_method<Case::title>},
    {"isspace", {}, consists_of<is_space>},
    {"isdigit", {}, consists_of<is_digit>},
    {"isalpha", {}, consists_of<is_letter>},
    {"isalnum", {}, consists_of<is_letter_or_digit>},
    {"islower", {}, has_case<is_lower, is_upper>},
    {"isupper", {}, has_case<is_upper, is_lower>},
};

Value copy(Self self, With /*call*/) { return self; }

Value list_index(Self self, With call) {
  for (std::size_t i = 0; i < self.length(); ++i) {
    if (equal(self.items()[i], call[0])) return Value::count(i);
  }
  fail("the item is not in the list");
}

Value list_count(Self self, With call) {
  return Value::integer(
      std::count_if(self.items().begin(), self.items().end(), [&](Self item) { return equal(item, call[0]); }));
}

constexpr Builtin list_methods[] = {
    {"index", {"value"}, list_index}, {"count", {"value"}, list_count}, {"copy", {}, copy}};

Value dict_get(Self self, With call) {
  const Value* found = self.dict().find(call[0]);
  return found != nullptr ? *found : call.get(1);
}

template <Value Dict::Entry::*column>
Value dict_column(Self self, With /*call*/) {
  List result;
  for (const auto& entry : self.dict().entries()) result.push_back(entry.*column);
  return {std::move(result), Type::view};
}

constexpr Builtin dict_methods[] = {
    {"get", {"key", "default"}, dict_get},
    {"items", {}, [](Self self, With) { return Value(pairs_of(self.dict()), Type::view); }},
    {"keys", {}, dict_column<&Dict::Entry::key>},
    {"values", {}, dict_column<&Dict::Entry::value>},
    {"copy", {}, copy},
};

Value cycle(Self self, With call) {
  return call[self.closure().index % std::max<std::size_t>(call.arguments().positional.size(), 1)];
}

constexpr Builtin loop_methods[] = {{"cycle", {"*"}, cycle}};

}  // namespace

std::span<const Builtin> methods_of(const Value& object) {
  if (object.is_string()) return string_methods;
  if (object.is_indexed()) return list_methods;
  if (object.is(Type::dict)) return dict_methods;
  if (object.is(Type::loop)) return loop_methods;
  return {};
}

}  // namespace snug::chat::jinja
