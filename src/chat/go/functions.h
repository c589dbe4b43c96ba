// Go's template functions and Ollama's, on the Jinja engine's values, which bring its trust and its budget along.
// A dict is a struct, an undefined value is a missing key, and a tuple is a list that prints as JSON, as tools do.
#pragma once

#include <chrono>
#include <string_view>

#include "chat/jinja/value.h"

namespace snug::chat::go {

using Time = std::chrono::system_clock::time_point;

// Not `and` and `or`, which leave some of their arguments unread.
bool is_function(std::string_view name);
jinja::Value call_function(std::string_view name, const jinja::List& arguments, Time now);

// As Go's %v.
void print(const jinja::Value& value, jinja::Text& out);

}  // namespace snug::chat::go
