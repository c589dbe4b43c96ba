// Fields that several protocols spell alike. The readers throw Failure::usage.
#pragma once

#include <chrono>

#include "api/fields.h"
#include "service/request.h"

namespace snug::api {

// Go's form, such as "1h30m" or "0". Nothing for any other text.
std::optional<service::Seconds> parse_duration(std::string_view text);

// Seconds, or a duration. Negative is for ever.
std::optional<service::Seconds> read_keep_alive(const Field& field);

// A function, with its fields under `function` or beside `type`.
chat::Tool read_tool(const Field& item);
std::vector<chat::Tool> read_tools(const Field& list);

// In lower case, and "system" for "developer".
std::string read_role(const Field& field);

// An object, or the JSON text of one.
json::Object read_arguments(const Field& field);

// Each has `function.name`, `function.arguments` and perhaps `id`.
std::vector<chat::ToolCall> read_tool_calls(const Field& list);

std::vector<Token> read_tokens(const Field& list);

// All but the limit of tokens, whose name differs.
void read_sampling(const Field& object, service::SamplingWishes& wishes);

// In UTC.
std::string rfc3339(std::chrono::system_clock::time_point time);

}  // namespace snug::api
