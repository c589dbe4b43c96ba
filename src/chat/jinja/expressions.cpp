#include <charconv>
#include <utility>

#include "base/error.h"
#include "chat/jinja/interpreter.h"
#include "chat/jinja/operators.h"

namespace snug::chat::jinja {
namespace {

template <typename Number, typename... Base>
Number number(std::string_view digits, Base... base) {
  Number result{};
  Budget::spend(digits.size() / 8);
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), result, base...);
  if (error != std::errc() || end != digits.data() + digits.size()) fail("'{}' is no 64-bit number", digits);
  return result;
}

std::int64_t integer(std::string_view digits) {
  if (digits.size() < 2 || digits[1] <= '9') return number<std::int64_t>(digits);
  constexpr std::array bases = {2, 8, 16};
  return number<std::int64_t>(digits.substr(2), bases.at(std::string_view("bBoOxX").find(digits[1]) / 2 % 3));
}

Value literal(const Node& node) {
  if (node.is(Syntax::string)) return Value::string(node.text);
  if (node.is(Syntax::integer)) return Value::integer(integer(node.text));
  if (node.is(Syntax::real)) return Value::real(number<double>(node.text));
  return node.is(Syntax::boolean) ? Value::boolean(node.text == "true") : Value::none();
}

}  // namespace

Value Interpreter::evaluate(const Node& node) {
  const int outer_line = node.is(Syntax::absent) ? *line_ : std::exchange(*line_, node.line);
  Budget::spend();
  const Nesting nesting(depth_, max_depth);
  Value result = dispatch(node);
  *line_ = outer_line;
  return result;
}

Value Interpreter::dispatch(const Node& node) {
  switch (node.syntax) {
    case Syntax::name:
      return look_up(node.text);
    case Syntax::list:
    case Syntax::tuple:
    case Syntax::dict:
      return evaluate_collection(node);
    case Syntax::attribute:
    case Syntax::subscript:
    case Syntax::unary:
    case Syntax::binary:
      return evaluate_operation(node);
    case Syntax::slice:
      return evaluate_slice(node);
    case Syntax::call:
    case Syntax::filter:
    case Syntax::test:
      return evaluate_call(node);
    case Syntax::logical:
    case Syntax::conditional:
      return evaluate_choice(node);
    case Syntax::comparison:
      return evaluate_comparison(node);
    case Syntax::capture:
      return capture(node[0]);
    case Syntax::macro:
      return make_macro(node);
    default:
      return literal(node);
  }
}

Value Interpreter::evaluate_collection(const Node& node) {
  List items;
  for (const Node& child : node.children) items.push_back(evaluate(child));
  if (!node.is(Syntax::dict)) return {std::move(items), node.is(Syntax::list) ? Type::list : Type::tuple};
  Dict dict;
  for (std::size_t i = 0; i < items.size(); i += 2) dict.set(items[i], items[i + 1]);
  return dict;
}

Value Interpreter::evaluate_operation(const Node& node) {
  const Value first = evaluate(node[0]);
  if (node.is(Syntax::attribute)) return attribute(first, Value::string(node.text));
  if (node.is(Syntax::subscript)) return subscript(first, evaluate(node[1]));
  if (node.is(Syntax::binary)) return apply_operator(node.text, first, evaluate(node[1]));
  if (node.text == "not") return Value::boolean(!first.truthy());
  return node.text == "-" ? negate(first) : apply_operator("+", Value::integer(0), first);
}

Value Interpreter::evaluate_slice(const Node& node) {
  const std::array parts = {evaluate(node[0]), evaluate(node[1]), evaluate(node[2]), evaluate(node[3])};
  return slice(parts[0], parts[1], parts[2], parts[3]);
}

Value Interpreter::evaluate_comparison(const Node& node) {
  Value left = evaluate(node[0]);
  for (std::size_t i = 1; i < node.children.size(); ++i) {
    Value right = evaluate(node[i][0]);
    if (!compare(node[i].text, left, right)) return Value::boolean(false);
    left = std::move(right);
  }
  return Value::boolean(true);
}

Value Interpreter::evaluate_choice(const Node& node) {
  Value first = evaluate(node[0]);
  if (node.is(Syntax::logical)) return first.truthy() == (node.text == "or") ? first : evaluate(node[1]);
  const Node& chosen = node[first.truthy() ? 1 : 2];
  return chosen.is(Syntax::absent) ? Value() : evaluate(chosen);
}

Value Interpreter::capture(const Node& block) {
  const Inside inside(*this, here());
  return run(block);
}

}  // namespace snug::chat::jinja
