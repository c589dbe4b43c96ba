// Go's template functions and Ollama's, on the Jinja engine's values, which bring its trust and its budget along.
// A dict is a struct, an undefined value is a missing key, and a list is a slice, which is nil when it is empty.
#pragma once

#include <chrono>
#include <string_view>

#include "chat/jinja/value.h"

namespace snug::chat::go {

using Time = std::chrono::system_clock::time_point;

constexpr jinja::Type json_list_type = jinja::Type::tuple;  // a slice that prints as JSON, as tools do
constexpr jinja::Type array_type = jinja::Type::range;      // a slice that is never nil
constexpr jinja::Type names_type = jinja::Type::generator;  // a slice that prints as its item, if it has just one
constexpr jinja::Type map_type = jinja::Type::view;         // keys, in order, each followed by its value

// Under this key a struct may have a map, which is its JSON and how it prints.
inline jinja::Value json_key() { return jinja::Value::none(); }

bool is_true(const jinja::Value& value);
jinja::Value entry_of(const jinja::Value& map, std::string_view key);  // undefined, if it has none

// Not `and` and `or`, which leave some of their arguments unread.
bool is_function(std::string_view name);
jinja::Value call_function(std::string_view name, const jinja::List& arguments, Time now);

// As Go's %v.
void print(const jinja::Value& value, jinja::Text& out);

}  // namespace snug::chat::go
