// Fields that several protocols spell alike. The readers throw Failure::usage.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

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

// Joins the parts of a message's content.
void append_part(std::string& content, std::string_view part);

// Joins the last message to the one before it, if that has the same role. Many templates take no such pair.
void join_last(std::vector<chat::Message>& messages);

// The file in base64, bare or in a data: URL. Any other URL is refused, and never fetched.
std::string decode_image(const Field& field);

// A text, or a list of texts and token ids.
service::Raw read_raw(const Field& field);

// One prompt, or a list of them. A list that holds a number is one.
std::vector<service::Raw> read_raws(const Field& field);
std::vector<service::Raw> read_prompts(const Field& field);  // likewise, but no more than can be answered

// {"type": "text" | "json_object" | "json_schema"}, with the schema beside the type or under `json_schema`.
std::optional<json::Value> read_output_format(const Field& format);

void read_effort(const Field& effort, service::Chat& chat);

// `model`, or the older `name`.
std::string read_model_name(const Field& body);

service::Target read_target(const Field& body);

// The target, and the sampling and constraints that llama-server takes on all its routes. No prompt, nor token limit.
service::Generation read_generation(const Field& body);

}  // namespace snug::api
