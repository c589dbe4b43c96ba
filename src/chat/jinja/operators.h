// Python's operators, and Jinja's two ways to look inside a value.
#pragma once

#include "chat/jinja/value.h"

namespace snug::chat::jinja {

// + - * / // % ** and ~
Value apply_operator(std::string_view symbol, const Value& left, const Value& right);
Value negate(const Value& number);
Value truncated(const Value& number);

// == != < <= > >= in, and "not in"
bool compare(std::string_view symbol, const Value& left, const Value& right);

// object.name prefers a method to an item, and object[key] an item to a method. Neither being there is undefined.
Value attribute(const Value& object, const Value& name);
Value subscript(const Value& object, const Value& key);

// A bound that is left out is none.
Value slice(const Value& object, const Value& start, const Value& stop, const Value& step);

}  // namespace snug::chat::jinja
