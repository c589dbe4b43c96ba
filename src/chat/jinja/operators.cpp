#include "chat/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "chat/jinja/formatting.h"
#include "chat/jinja/printing.h"
#include "chat/jinja/strings.h"

namespace snug::chat::jinja {
namespace {

[[noreturn]] void overflow() { fail("an integer does not fit in 64 bits"); }

std::int64_t multiply(std::int64_t a, std::int64_t b) {
  if (__builtin_mul_overflow(a, b, &a)) overflow();
  return a;
}

std::int64_t power(std::int64_t base, std::int64_t exponent) {
  if (exponent == 0) return 1;
  const std::int64_t half = power(base, exponent / 2);
  return multiply(multiply(half, half), exponent % 2 == 1 ? base : 1);
}

std::int64_t integer_arithmetic(std::string_view symbol, std::int64_t a, std::int64_t b) {
  if (symbol == "*") return multiply(a, b);
  if (symbol == "**") return power(a, b);
  if (symbol == "+" || symbol == "-") {
    if (symbol == "+" ? __builtin_add_overflow(a, b, &a) : __builtin_sub_overflow(a, b, &a)) overflow();
    return a;
  }
  if (b == -1) return symbol == "%" ? 0 : multiply(a, b);
  const bool round_down = a % b != 0 && (a < 0) != (b < 0);
  if (symbol == "%") return a % b + (round_down ? b : 0);
  return a / b - (round_down ? 1 : 0);
}

double real_arithmetic(std::string_view symbol, double a, double b) {
  if (symbol == "+") return a + b;
  if (symbol == "-") return a - b;
  if (symbol == "*") return a * b;
  if (symbol == "/") return a / b;
  if (symbol == "**") return std::pow(a, b);
  Budget::spend(32);  // fmod takes a step for each bit between the exponents
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return symbol == "%" ? std::copysign(remainder, b) : std::round((a - remainder) / b);
}

Value arithmetic(std::string_view symbol, const Value& left, const Value& right) {
  if ((symbol[0] == '/' || symbol == "%") && !right.truthy()) fail("division by zero");
  const bool trusted = left.trusted() && right.trusted();
  if (left.is(Type::real) || right.is(Type::real) || symbol == "/" || (symbol == "**" && right.as_integer() < 0)) {
    return Value::real(real_arithmetic(symbol, left.as_real(), right.as_real()), trusted);
  }
  return Value::integer(integer_arithmetic(symbol, left.as_integer(), right.as_integer()), trusted);
}

Value concatenate(const Value& left, const Value& right, Type type) {
  Text result;
  result.reserve(left.text().size() + right.text().size());
  result.append(left.text());
  result.append(right.text());
  return {std::move(result), type};
}

bool is_list_or_tuple(const Value& value) { return value.is(Type::list) || value.is(Type::tuple); }

void extend(List& list, const Value& more) {
  for (const Value& item : more.items()) list.push_back(item);
}

Value repeated(const Value& sequence, std::int64_t count) {
  if (sequence.is_string()) return {repeat(sequence.text(), count), sequence.type()};
  List result;
  for (; count > 0 && sequence.truthy(); --count) extend(result, sequence);
  return {std::move(result), sequence.type()};
}

bool contains(const Value& container, const Value& item) {
  if (container.is_string()) return find(container.view(), item.view()) != std::string_view::npos;
  if (container.is(Type::dict)) return container.dict().find(item) != nullptr;
  const Value all = container.iterate();
  return std::any_of(all.items().begin(), all.items().end(), [&](const Value& other) { return equal(item, other); });
}

const Value* stored(const Value& object, const Value& key) {
  if (key.is(Type::list) || key.is(Type::dict)) return nullptr;
  if (object.is(Type::dict)) return object.dict().find(key);
  return object.is(Type::name_space) ? object.attributes().find(key) : nullptr;
}

Text characters(const Value& string, std::int64_t begin, std::int64_t end) {
  return string.text().slice(string.offset_of(static_cast<std::size_t>(begin)),
                             string.offset_of(static_cast<std::size_t>(end)));
}

}  // namespace

Value apply_operator(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "~") return concatenate(to_string(left), to_string(right), Type::string);
  if (left.is_number() && right.is_number()) return arithmetic(symbol, left, right);
  if (symbol == "%" && left.is_string()) return percent_format(left.text(), right);
  if (symbol == "+" && left.is_string() && right.is_string()) {
    if (left.is(Type::string) && right.is(Type::string)) return concatenate(left, right, Type::string);
    return concatenate(to_markup(left), to_markup(right), Type::markup);
  }
  if (symbol == "+" && is_list_or_tuple(left) && left.type() == right.type()) {
    List result = left.items();
    extend(result, right);
    return {std::move(result), left.type()};
  }
  if (symbol == "*" && right.is_integral() && (left.is_string() || is_list_or_tuple(left))) {
    return repeated(left, right.as_integer());
  }
  if (symbol == "*" && left.is_integral() && !right.is_number() && right.is_iterable())
    return apply_operator(symbol, right, left);
  left.require_defined();
  right.require_defined();
  fail("cannot apply '{}' to {} and {}", symbol, left.type_name(), right.type_name());
}

Value negate(const Value& number) {
  if (!number.is_number()) number.reject("a number");
  return arithmetic("*", number, Value::integer(-1));
}

Value truncated(const Value& number) {
  if (number.is_integral()) return Value::integer(number.as_integer(), number.trusted());
  if (std::isnan(number.as_real()) || std::abs(number.as_real()) >= 0x1p63) overflow();
  return Value::integer(static_cast<std::int64_t>(number.as_real()), number.trusted());
}

bool compare(std::string_view symbol, const Value& left, const Value& right) {
  if (symbol == "==" || symbol == "!=") return equal(left, right) == (symbol == "==");
  if (symbol.ends_with("in")) return contains(right, left) == (symbol == "in");
  return (symbol[0] == '<' ? less(left, right) : less(right, left)) || (symbol.size() == 2 && equal(left, right));
}

Value attribute(const Value& object, const Value& name) {
  object.require_defined();
  if (object.is(Type::loop)) return loop_attribute(object, name);
  if (has_method(object, name.view())) return {Closure{.name = name, .self = object}, Type::method};
  const Value* item = stored(object, name);
  return item != nullptr ? *item : Value::undefined(name);
}

Value subscript(const Value& object, const Value& key) {
  object.require_defined();
  if (const Value* item = stored(object, key)) return *item;
  if (key.is_string()) return attribute(object, key);
  if (!key.is_integral() || !(object.is_string() || object.is_indexed())) return {};
  const auto length = static_cast<std::int64_t>(object.length());
  const std::int64_t index = key.as_integer() + (key.as_integer() < 0 ? length : 0);
  if (index < 0 || index >= length) return {};
  if (object.is_string()) return characters(object, index, index + 1);
  return object.items()[static_cast<std::size_t>(index)];
}

Value slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_string() && !object.is_indexed()) object.reject("a string or a list to slice");
  const auto length = static_cast<std::int64_t>(object.length());
  const std::int64_t stride = step.is(Type::none) ? 1 : std::clamp(step.as_integer(), -length - 1, length + 1);
  if (stride == 0) fail("a slice's step is zero");
  const std::int64_t low = stride > 0 ? 0 : -1;
  const std::int64_t high = low + length;
  const auto place = [&](const Value& bound, std::int64_t fallback) {
    if (bound.is(Type::none)) return fallback;
    return std::clamp(bound.as_integer() + (bound.as_integer() < 0 ? length : 0), low, high);
  };
  const std::int64_t begin = place(start, stride > 0 ? low : high);
  const std::int64_t end = place(stop, stride > 0 ? high : low);
  if (object.is_string() && stride == 1) return characters(object, begin, std::max(begin, end));
  Text text;
  List items;
  for (std::int64_t i = begin; stride > 0 ? i < end : i > end; i += stride) {
    if (object.is_string()) {
      text.append(characters(object, i, i + 1));
    } else {
      items.push_back(object.items()[static_cast<std::size_t>(i)]);
    }
  }
  return object.is_string() ? Value(std::move(text)) : Value(std::move(items), object.type());
}

}  // namespace snug::chat::jinja
