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

using Self = const Value&;
using With = const Call&;

constexpr Builtin table_of_predicates[] = {
    {"defined", {}, [](Self self, With) { return Value::boolean(!self.is(Type::undefined)); }},
    {"undefined", {}, has_type<Type::undefined>},
    {"none", {}, has_type<Type::none>},
    {"string", {}, has_type<Type::string, Type::markup>},
    {"mapping", {}, has_type<Type::dict>},
    {"boolean", {}, has_type<Type::boolean>},
    {"integer", {}, has_type<Type::integer>},
    {"float", {}, has_type<Type::real>},
    {"number", {}, has_type<Type::boolean, Type::integer, Type::real>},
    {"escaped", {}, has_type<Type::markup>},
    {"sequence",
     {},
     has_type<Type::undefined, Type::string, Type::markup, Type::list, Type::tuple, Type::range, Type::dict>},
    {"callable", {}, has_type<Type::undefined, Type::loop, Type::function, Type::method, Type::macro>},
    {"iterable", {}, [](Self self, With) { return Value::boolean(self.is_iterable()); }},
    {"true", {}, [](Self self, With) { return Value::boolean(self.is(Type::boolean) && self.truthy()); }},
    {"false", {}, [](Self self, With) { return Value::boolean(self.is(Type::boolean) && !self.truthy()); }},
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

std::span<const Builtin> predicates() { return table_of_predicates; }

}  // namespace snug::chat::jinja
