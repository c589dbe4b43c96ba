// Filters on strings, numbers and values of any type.
#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "chat/jinja/builtins.h"
#include "chat/jinja/formatting.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/printing.h"
#include "chat/jinja/strings.h"

namespace snug::chat::jinja {
namespace {

using Self = const Value&;
using With = const Call&;

Text indentation(Self width) { return width.is_string() ? width.text() : repeat(Text(" "), width.as_integer()); }

Value tojson(Self self, With call) {
  JsonStyle style{.ensure_ascii = call.flag(0), .sort_keys = call.flag(3)};
  if (!call.get(1).is(Type::none)) style.indent = indentation(call[1]);
  style.item_separator = Text(style.indent ? "," : ", ");
  style.key_separator = Text(": ");
  if (!call.get(2).is(Type::none)) {
    const Value separators = call[2].iterate();
    if (separators.length() != 2) fail("'tojson' needs two separators");
    style.item_separator = separators.items()[0].text();
    style.key_separator = separators.items()[1].text();
  }
  return to_json(self, style);
}

Value indent(Self self, With call) {
  const Text margin = indentation(call.get(0, Value::integer(4)));
  Text text = self.text();
  text.append("\n");
  Text result;
  const List lines = split_lines(text, false);
  for (const Value& line : lines) {
    const bool first = &line == lines.data();
    if (!first) result.append("\n", self.trusted());
    if (first ? call.flag(1) : line.truthy() || call.flag(2)) result.append(margin);
    result.append(line.text());
  }
  return result;
}

template <Case to>
Value case_filter(Self self, With /*call*/) {
  const Value string = to_string(self);
  return {change_case(string.text(), to), string.type()};
}

Value trim(Self self, With call) {
  const Value string = to_string(self);
  return {strip(string.text(), call.get(0), Ends::both), string.type()};
}

Value replace_filter(Self self, With call) {
  return replace(to_string(self).text(), to_string(call[0]).view(), to_string(call[1]).text(), call.integer(2, -1));
}

Value format(Self self, With call) {
  const auto& [positional, named] = call.arguments();
  return percent_format(to_string(self).text(),
                        named.entries().empty() ? Value(positional, Type::tuple) : Value(named));
}

Value fallback(Self self, With call) {
  return self.is(Type::undefined) || (call.flag(1) && !self.truthy()) ? call.get(0, Text()) : self;
}

template <typename Number, typename... Base>
std::optional<Number> parse_number(Self string, Base... base) {
  const Text stripped = strip(string.text(), Value::none(), Ends::both);
  std::string_view digits = stripped.view();
  if (digits.starts_with('+')) digits.remove_prefix(1);
  Budget::spend(digits.size());
  Number number{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base...);
  if (error != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

Value to_real(Self self, Self otherwise) {
  self.require_defined();
  if (self.is_number()) return Value::real(self.as_real(), self.trusted());
  const auto number = self.is_string() ? parse_number<double>(self) : std::nullopt;
  return number ? Value::real(*number, self.trusted()) : otherwise;
}

Value to_integer(Self self, With call) {
  if (self.is_integral()) return truncated(self);
  const std::int64_t base = call.integer(1, 10);
  if (self.is_string() && base >= 2 && base <= 36) {
    if (const auto number = parse_number<std::int64_t>(self, static_cast<int>(base)))
      return Value::integer(*number, self.trusted());
  }
  const Value real = to_real(self, {});
  return real.is_number() && std::isfinite(real.as_real()) ? truncated(real) : call.get(0, Value::integer(0));
}

Value round(Self self, With call) {
  const std::int64_t digits = call.integer(0, 0);
  if (digits < 0 || digits > 99) fail("'round' keeps 0 to 99 digits");
  const Value method = call.get(1, Value::string("common"));
  if (method.view() == "common") {
    if (self.is_integral()) return self;
    // Printing rounds the exact value, as Python does.
    return to_real(percent_format(Text(fmt::format("%.{}f", digits)), Value::real(self.as_real(), self.trusted())), {});
  }
  if (method.view() != "ceil" && method.view() != "floor") fail("'round' has the methods common, ceil and floor");
  const double scale = std::pow(10.0, static_cast<double>(digits));
  const double scaled = self.as_real() * scale;
  return Value::real((method.view() == "ceil" ? std::ceil(scaled) : std::floor(scaled)) / scale + 0.0, self.trusted());
}

constexpr Builtin table_of_scalar_filters[] = {
    {"trim", {"chars"}, trim},
    {"tojson", {"ensure_ascii", "indent", "separators", "sort_keys"}, tojson},
    {"default", {"default_value", "boolean"}, fallback},
    {"d", {"default_value", "boolean"}, fallback},
    {"string", {}, [](Self self, With) { return to_string(self); }},
    {"safe", {}, [](Self self, With) { return Value(to_string(self).text(), Type::markup); }},
    {"escape", {}, [](Self self, With) { return to_markup(self); }},
    {"e", {}, [](Self self, With) { return to_markup(self); }},
    {"lower", {}, case_filter<Case::lower>},
    {"upper", {}, case_filter<Case::upper>},
    {"capitalize", {}, case_filter<Case::capitalized>},
    {"title", {}, case_filter<Case::title_filter>},
    {"replace", {"old", "new", "count"}, replace_filter},
    {"indent", {"width", "first", "blank"}, indent},
    {"format", {"*"}, format},
    {"int", {"default", "base"}, to_integer},
    {"float", {"default"}, [](Self self, With call) { return to_real(self, call.get(0, Value::real(0))); }},
    {"abs", {}, [](Self self, With) { return std::signbit(self.as_real()) ? negate(self) : self; }},
    {"round", {"precision", "method"}, round},
};

}  // namespace

std::span<const Builtin> scalar_filters() { return table_of_scalar_filters; }

}  // namespace snug::chat::jinja
