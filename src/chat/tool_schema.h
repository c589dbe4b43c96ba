// What a tool's JSON schema says, for the templates, the reader of calls and the grammar.
#pragma once

#include <string_view>
#include <vector>

#include "chat/message.h"

namespace snug::chat {

// As OpenAI's clients send it, which is what templates are written for.
json::Object definition_of(const Tool& tool);

// A part of a tool's schema, or the definition that it refers to.
const json::Value& resolved(const json::Value& schema, const Tool& tool);

// The kinds of value that such a part names, as "string" and "integer". None, if it does not say.
std::vector<std::string_view> types_of(const json::Value& schema, const Tool& tool);

// The name of its kind, where an integer is a "number" too.
std::string_view type_of(const json::Value& value);

}  // namespace snug::chat
