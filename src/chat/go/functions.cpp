#include "chat/go/functions.h"

#include <fmt/chrono.h>

#include <algorithm>
#include <array>
#include <utility>

#include "base/error.h"
#include "chat/jinja/unicode.h"

namespace snug::chat::go {
namespace {

using jinja::Budget;
using jinja::List;
using jinja::Text;
using jinja::Type;
using jinja::Value;

bool is_nil(const Value& value) { return value.is(Type::undefined) || value.is(Type::none); }
bool is_stray_byte(char32_t code) { return code >= 0xDC00 && code < 0xDD00; }

// These two give "" for a character that stands for itself.
std::string json_escape(char32_t code) {
  constexpr std::u32string_view named = U"\"\\\b\f\n\r\t";
  if (named.find(code) != named.npos) return {'\\', R"("\bfnrt)"[named.find(code)]};
  if (is_stray_byte(code)) return "\\ufffd";
  const bool escaped = code < ' ' || std::u32string_view(U"<>&\u2028\u2029").find(code) != named.npos;
  return escaped ? fmt::format("\\u{:04x}", std::uint32_t{code}) : "";
}

std::string go_escape(char32_t code) {
  constexpr std::u32string_view named = U"\"\\\a\b\f\n\r\t\v";
  const std::uint32_t number = code;
  if (named.find(code) != named.npos) return {'\\', R"("\abfnrtv)"[named.find(code)]};
  if (code < ' ' || code == 0x7F || is_stray_byte(code)) return fmt::format("\\x{:02x}", number & 0xFFU);
  if (jinja::is_printable(code)) return "";
  return code < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

void print_quoted(const Text& text, std::string (*escape)(char32_t), Text& out) {
  out.append("\"");
  for (std::size_t offset = 0; offset < text.size();) {
    const jinja::Character next = jinja::character_at(text.view(), offset);
    const std::size_t end = offset + next.size;
    const std::string escaped = escape(next.code);
    escaped.empty() ? out.append(text, offset, end) : out.append(escaped, text.trusted(offset, end));
    offset = end;
  }
  out.append("\"");
}

const Value* json_of(const Value& value) { return value.is(Type::dict) ? value.dict().find(json_key()) : nullptr; }

void print_json(const Value& value, Text& out) {
  Budget::spend();
  if (value.is_string()) return print_quoted(value.text(), json_escape, out);
  if (value.is_number()) return print(value, out);
  if (const Value* map = json_of(value)) return print_json(*map, out);
  if (value.is(names_type) && value.items().size() == 1) return print_json(value.items()[0], out);
  if (!is_true(value) && !value.is(array_type) && !value.is(map_type)) return out.append("null");
  const bool is_object = value.is(Type::dict) || value.is(map_type);
  std::size_t count = 0;
  const auto print_item = [&](const Value& item) {
    if (count++ > 0) out.append(is_object && count % 2 == 0 ? ":" : ",");
    print_json(item, out);
  };
  out.append(is_object ? "{" : "[");
  if (value.has_items()) {
    std::ranges::for_each(value.items(), print_item);
  } else {
    for (const auto& [key, item] : value.dict().entries()) {
      print_item(key);
      print_item(item);
    }
  }
  out.append(is_object ? "}" : "]");
}

std::string_view typescript_name(std::string_view type) {
  for (const std::string_view same : {"string", "number", "boolean", "null"}) {
    if (type == same) return same;
  }
  if (type == "integer") return "number";
  if (type == "array") return "any[]";
  return type == "object" ? "Record<string, any>" : "any";
}

std::string typescript_type(const Value& property) {
  const Value* choices = property.is(Type::dict) ? property.dict().find(Value::string("AnyOf")) : nullptr;
  if (choices == nullptr) return "any";
  std::string names;
  for (const Value& item : (is_true(*choices) ? choices : property.dict().find(Value::string("Type")))->items()) {
    Budget::spend();
    names += names.empty() ? "" : " | ";
    names += item.is_string() ? std::string(typescript_name(item.view())) : typescript_type(item);
  }
  return names.empty() ? "any" : names;
}

Value print_all(const List& arguments, bool as_line) {
  Text out;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    if (i > 0 && (as_line || (!arguments[i - 1].is_string() && !arguments[i].is_string()))) out.append(" ");
    print(arguments[i], out);
  }
  if (as_line) out.append("\n");
  return out;
}

Value print_formatted(const List& arguments) {
  const Text& format = arguments[0].text();
  Text out;
  std::size_t used = 1;
  for (std::size_t offset = 0; offset < format.size();) {
    const std::size_t percent = std::min(format.view().find('%', offset), format.size());
    out.append(format, offset, percent);
    if (percent == format.size()) break;
    const std::string_view verb = format.view().substr(percent + 1, 1);
    offset = percent + 2;
    if (verb == "%") {
      out.append("%");
      continue;
    }
    if (used == arguments.size()) fail("printf has too few arguments");
    const Value& value = arguments[used++];
    if (verb == "q" && value.is_string()) {
      print_quoted(value.text(), go_escape, out);
    } else if (verb == "v" || (verb == "s" && !value.is_integral()) || (verb == "d" && value.is(Type::integer)) ||
               (verb == "t" && value.is(Type::boolean))) {
      print(value, out);
    } else {
      fail("printf cannot apply %{} to this argument", verb);
    }
  }
  if (used < arguments.size()) fail("printf has too many arguments");
  return format.trusted() ? out : Text(out.view(), false);
}

// Below, at or above zero.
int compare(const Value& left, const Value& right) {
  if (left.type() != right.type() || (!left.is_string() && !left.is_integral())) {
    fail("it compares values of kinds that cannot be compared");
  }
  if (left.is_string()) {
    Budget::spend_on_bytes(std::min(left.view().size(), right.view().size()));
    return left.view().compare(right.view());
  }
  return left.as_integer() < right.as_integer() ? -1 : static_cast<int>(left.as_integer() > right.as_integer());
}

bool equals_any(const List& arguments) {
  const Value& first = arguments[0];
  return std::any_of(arguments.begin() + 1, arguments.end(), [&](const Value& other) {
    const auto is_nothing = [](const Value& value) { return is_nil(value) || (value.has_items() && !is_true(value)); };
    return is_nil(first) || is_nil(other) ? is_nothing(first) && is_nothing(other) : compare(first, other) == 0;
  });
}

std::size_t size_of(const Value& value) {
  return value.is_string() ? value.view().size() : value.items().size() / (value.is(map_type) ? 2 : 1);
}

std::size_t position(const Value& index, std::size_t end) {
  if (!index.is(Type::integer)) index.reject("a whole number");
  if (index.as_integer() < 0 || std::cmp_greater_equal(index.as_integer(), end)) {
    fail("the index {} is out of range", index.as_integer());
  }
  return static_cast<std::size_t>(index.as_integer());
}

Value index(const List& arguments) {
  Value value = arguments[0];
  for (std::size_t i = 1; i < arguments.size(); ++i) {
    if (value.is(map_type)) {
      value = entry_of(value, arguments[i].view());
      continue;
    }
    if (value.is(Type::dict)) {
      const Value* found = value.dict().find(arguments[i]);
      value = found == nullptr ? Value() : Value(*found);
      continue;
    }
    const std::size_t at = position(arguments[i], size_of(value));
    value = value.is_string() ? Value::count(static_cast<unsigned char>(value.view()[at]), value.trusted())
                              : Value(value.items()[at]);
  }
  return value;
}

Value slice(const List& arguments) {
  const Value& value = arguments[0];
  if (value.is(map_type)) fail("a map cannot be sliced");
  const std::size_t end = arguments.size() > 2 ? position(arguments[2], size_of(value) + 1) : size_of(value);
  const std::size_t begin = arguments.size() > 1 ? position(arguments[1], end + 1) : 0;
  if (value.is_string()) return value.text().slice(begin, end);
  return {List(value.items().data() + begin, value.items().data() + end), value.type()};
}

Value json(const Value& value) {
  Text out;
  print_json(value, out);
  return out;
}

Value date(Time time) {
  return Value::string(fmt::format("{:%Y-%m-%d}", fmt::localtime(std::chrono::system_clock::to_time_t(time))));
}

struct Function {
  std::string_view name;
  std::size_t least;  // arguments
  std::size_t most;
  Value (*call)(const List& a, Time now);
};

constexpr std::size_t any_number = SIZE_MAX;

constexpr auto functions = std::to_array<Function>({
    {"not", 1, 1, [](const List& a, Time) { return Value::boolean(!is_true(a[0])); }},
    {"eq", 2, any_number, [](const List& a, Time) { return Value::boolean(equals_any(a)); }},
    {"ne", 2, 2, [](const List& a, Time) { return Value::boolean(!equals_any(a)); }},
    {"lt", 2, 2, [](const List& a, Time) { return Value::boolean(compare(a[0], a[1]) < 0); }},
    {"le", 2, 2, [](const List& a, Time) { return Value::boolean(compare(a[0], a[1]) <= 0); }},
    {"gt", 2, 2, [](const List& a, Time) { return Value::boolean(compare(a[0], a[1]) > 0); }},
    {"ge", 2, 2, [](const List& a, Time) { return Value::boolean(compare(a[0], a[1]) >= 0); }},
    {"len", 1, 1, [](const List& a, Time) { return Value::count(size_of(a[0]), !a[0].is_string() || a[0].trusted()); }},
    {"index", 1, any_number, [](const List& a, Time) { return index(a); }},
    {"slice", 1, 3, [](const List& a, Time) { return slice(a); }},
    {"print", 0, any_number, [](const List& a, Time) { return print_all(a, false); }},
    {"println", 0, any_number, [](const List& a, Time) { return print_all(a, true); }},
    {"printf", 1, any_number, [](const List& a, Time) { return print_formatted(a); }},
    {"json", 1, 1, [](const List& a, Time) { return json(a[0]); }},
    {"currentDate", 0, any_number, [](const List&, Time now) { return date(now); }},
    {"yesterdayDate", 0, any_number, [](const List&, Time now) { return date(now - std::chrono::hours(24)); }},
    {"toTypeScriptType", 1, 1, [](const List& a, Time) { return Value::string(typescript_type(a[0])); }},
});

}  // namespace

bool is_true(const Value& value) { return value.has_items() ? !value.items().empty() : value.truthy(); }

Value entry_of(const Value& map, std::string_view key) {
  const List& items = map.items();
  std::size_t low = 0;
  for (std::size_t high = items.size() / 2; low < high;) {
    Budget::spend_on_bytes(key.size());
    const std::size_t middle = (low + high) / 2;
    items[2 * middle].view() < key ? low = middle + 1 : high = middle;
  }
  return 2 * low < items.size() && items[2 * low].view() == key ? items[2 * low + 1] : Value();
}

bool is_function(std::string_view name) { return std::ranges::count(functions, name, &Function::name) > 0; }

Value call_function(std::string_view name, const List& arguments, Time now) {
  const Function& function = *std::ranges::find(functions, name, &Function::name);
  if (arguments.size() < function.least || arguments.size() > function.most) {
    fail("{} does not take {} arguments", name, arguments.size());
  }
  return function.call(arguments, now);
}

void print(const Value& value, Text& out) {
  if (value.is_string()) return out.append(value.text());
  if (value.is(Type::integer)) return out.append(std::to_string(value.as_integer()), value.trusted());
  if (value.is(Type::boolean)) return out.append(value.truthy() ? "true" : "false");
  if (value.is(Type::real)) return out.append(fmt::format("{}", value.as_real()), value.trusted());
  if (value.is(json_list_type) || value.is(map_type) || json_of(value) != nullptr) return print_json(value, out);
  if (value.is(names_type) && value.items().size() < 2) return print(is_true(value) ? value.items()[0] : Text(), out);
  if (is_nil(value)) return out.append("<nil>");
  std::string_view separator;
  const auto print_item = [&](const Value& item) {
    Budget::spend();
    out.append(std::exchange(separator, " "));
    print(item, out);
  };
  out.append(value.has_items() ? "[" : "{");
  if (value.has_items()) {
    std::ranges::for_each(value.items(), print_item);
  } else {
    std::ranges::for_each(value.dict().entries(), print_item, &jinja::Dict::Entry::value);
  }
  out.append(value.has_items() ? "]" : "}");
}

}  // namespace snug::chat::go
