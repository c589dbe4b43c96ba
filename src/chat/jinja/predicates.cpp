// What can follow `is`.
#include "chat/jinja/builtins.h"
#include "chat/jinja/operators.h"
#include "chat/jinja/printing.h"

namespace snug::chat::jinja {
namespace {

template <Type... types>
Value has_type(const Value& self, const Call& /*call*/) {
  return Value::boolean((self.is(types) || ...));
}

template <char... symbol>
Value compares(const Value& self, const Call& call) {
  return Value::boolean(compare(std::string{symbol...}, self, call[0]));
}

Value leaves(const Value& number, const Value& divisor, std::int64_t remainder) {
  return Value::boolean(equal(apply_operator("%", number, divisor), Value::integer(remainder)));
}

using enum Type;
using Self = const Value&;
using With = const Call&;

constexpr Builtin table[] = {
    {"defined", {}, [](Self self, With) { return Value::boolean(!self.is(undefined)); }},
    {"undefined", {}, has_type<undefined>},
    {"none", {}, has_type<none>},
    {"string", {}, has_type<string, markup>},
    {"mapping", {}, has_type<dict>},
    {"boolean", {}, has_type<boolean>},
    {"integer", {}, has_type<integer>},
    {"float", {}, has_type<real>},
    {"number", {}, has_type<boolean, integer, real>},
    {"escaped", {}, has_type<markup>},
    {"sequence", {}, has_type<undefined, string, markup, list, tuple, range, dict>},
    {"callable", {}, has_type<undefined, loop, function, method, macro>},
    {"iterable", {}, [](Self self, With) { return Value::boolean(self.is_iterable()); }},
    {"true", {}, [](Self self, With) { return Value::boolean(self.is(boolean) && self.truthy()); }},
    {"false", {}, [](Self self, With) { return Value::boolean(self.is(boolean) && !self.truthy()); }},
    {"sameas", {"other"}, [](Self self, With call) { return Value::boolean(self.is_same(call[0])); }},
    {"even", {}, [](Self self, With) { return leaves(self, Value::integer(2), 0); }},
    {"odd", {}, [](Self self, With) { return leaves(self, Value::integer(2), 1); }},
    {"divisibleby", {"num"}, [](Self self, With call) { return leaves(self, call[0], 0); }},
    {"lower", {}, [](Self self, With) { return call_method("islower", to_string(self), {}); }},
    {"upper", {}, [](Self self, With) { return call_method("isupper", to_string(self), {}); }},
    {"in", {"seq"}, compares<'i', 'n'>},
    {"==", {"other"}, compares<'=', '='>},
    {"eq", {"other"}, compares<'=', '='>},
    {"equalto", {"other"}, compares<'=', '='>},
    {"!=", {"other"}, compares<'!', '='>},
    {"ne", {"other"}, compares<'!', '='>},
    {"<", {"other"}, compares<'<'>},
    {"lt", {"other"}, compares<'<'>},
    {"lessthan", {"other"}, compares<'<'>},
    {"<=", {"other"}, compares<'<', '='>},
    {"le", {"other"}, compares<'<', '='>},
    {">", {"other"}, compares<'>'>},
    {"gt", {"other"}, compares<'>'>},
    {"greaterthan", {"other"}, compares<'>'>},
    {">=", {"other"}, compares<'>', '='>},
    {"ge", {"other"}, compares<'>', '='>},
};

}  // namespace

std::span<const Builtin> predicates() { return table; }

}  // namespace snug::chat::jinja
