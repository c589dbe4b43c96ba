#include "chat/jinja/formatting.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdio>

#include "base/error.h"
#include "base/strings.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/printing.h"
#include "chat/jinja/strings.h"

namespace snug::chat::jinja {
namespace {

struct Conversion {
  std::string flags;
  int width = 0;
  int precision = -1;
  char letter = 0;
};

int read_size(std::string_view pattern, std::size_t& offset) {
  int size = 0;
  for (int digits = 0; offset < pattern.size() && is_ascii_digit(pattern[offset]); ++offset) {
    if (++digits > 2) fail("a format's width or precision is over 99");
    size = 10 * size + pattern[offset] - '0';
  }
  return size;
}

Conversion read_conversion(std::string_view pattern, std::size_t& offset) {
  Conversion result;
  for (; offset < pattern.size() && std::string_view("-+ 0").find(pattern[offset]) != npos; ++offset) {
    Budget::spend();
    if (result.flags.find(pattern[offset]) == npos) result.flags += pattern[offset];
  }
  result.width = read_size(pattern, offset);
  if (pattern.substr(offset).starts_with('.')) result.precision = read_size(pattern, ++offset);
  if (offset == pattern.size()) fail("a format is incomplete");
  result.letter = pattern[offset++];
  return result;
}

Text convert_number(const Conversion& conversion, const Value& value) {
  const auto& [flags, width, precision, letter] = conversion;
  std::array<char, 512> digits{};  // a double has at most 309 before the point
  Budget::spend(digits.size() / 8);
  if (letter == 'd' || letter == 'i' || letter == 'x') {
    const long long integer = truncated(value).as_integer();
    if (letter == 'x' && integer < 0) fail("%x of a negative number is not supported");
    std::snprintf(digits.data(), digits.size(), ("%" + flags + "*.*ll" + letter).c_str(), width, precision, integer);
  } else if (letter == 'f' || letter == 'e' || letter == 'g') {
    std::snprintf(digits.data(), digits.size(), ("%" + flags + "*.*" + letter).c_str(), width, precision,
                  value.as_real());
  } else {
    fail("the format %{} is not supported", letter);
  }
  return Text(digits.data(), value.trusted());
}

Text convert(const Conversion& conversion, const Value& value) {
  if (conversion.letter != 's' && conversion.letter != 'r') return convert_number(conversion, value);
  Value shown = conversion.letter == 's' ? to_string(value) : Value(to_repr(value));
  if (conversion.precision >= 0)
    shown = shown.text().slice(0, shown.offset_of(static_cast<std::size_t>(conversion.precision)));
  Text padding = repeat(Text(" "), conversion.width - static_cast<std::int64_t>(shown.length()));
  List parts{std::move(padding), shown};
  if (conversion.flags.find('-') != npos) std::swap(parts[0], parts[1]);
  return join(parts, {});
}

// An untrusted pattern chooses what goes where, so nothing that it builds is trusted.
Text trusted_like(const Text& pattern, const Text& result) {
  return pattern.trusted() ? result : Text(result.view(), false);
}

const Value& required(const Value* value, std::string_view field) {
  if (value == nullptr) fail("a format has no argument for '{}'", field);
  return *value;
}

const Value* nth(const List& values, std::size_t index) { return index < values.size() ? &values[index] : nullptr; }

}  // namespace

Text percent_format(const Text& pattern, const Value& operand) {
  const std::string_view bytes = pattern.view();
  const List values = operand.is(Type::tuple) ? operand.items() : List{operand};
  std::size_t used = 0;
  std::size_t offset = 0;
  Text result;
  for (std::size_t sign = find(bytes, "%"); sign != npos; sign = find(bytes, "%", offset)) {
    result.append(pattern, offset, sign);
    offset = sign + 1;
    const Value* value = nth(values, used);
    if (bytes.substr(offset).starts_with('(')) {
      const std::size_t close = find(bytes, ")", offset);
      if (close == npos) fail("a format is incomplete");
      value = operand.dict().find(pattern.slice(offset + 1, close));
      offset = close + 1;
    }
    const Conversion conversion = read_conversion(bytes, offset);
    if (conversion.letter == '%') {
      result.append("%");
      continue;
    }
    result.append(convert(conversion, required(value, bytes.substr(sign, offset - sign))));
    ++used;
  }
  if (used < values.size() && !operand.is(Type::dict)) fail("a format has too many arguments");
  result.append(pattern, offset, pattern.size());
  return trusted_like(pattern, result);
}

Text brace_format(const Text& pattern, const Arguments& arguments) {
  const std::string_view bytes = pattern.view();
  std::size_t used = 0;
  Text result;
  for (std::size_t offset = 0; offset < bytes.size(); ++offset) {
    const std::string_view next = bytes.substr(offset, 2);
    if (next == "{{" || next == "}}") {
      result.append(bytes.substr(++offset, 1));
    } else if (next[0] != '{' && next[0] != '}') {
      result.append(next.substr(0, 1));
    } else {
      const std::size_t close = find(bytes, "}", offset);
      if (close == npos || close == offset) fail("a format has a single '{}'", next[0]);
      const std::string_view field = bytes.substr(offset + 1, close - offset - 1);
      Budget::spend(field.size());
      std::size_t index = field.empty() ? used++ : npos;
      const bool numbered =
          std::from_chars(field.data(), field.data() + field.size(), index).ptr == field.data() + field.size();
      const Value* value = numbered ? nth(arguments.positional, index) : arguments.named.find(Value::string(field));
      result.append(to_string(required(value, field)).text());
      offset = close;
    }
  }
  return trusted_like(pattern, result);
}

}  // namespace snug::chat::jinja
