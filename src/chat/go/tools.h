// Tools and their calls, in the shapes that Ollama gives a Go template. All that is in them is untrusted.
#pragma once

#include <span>

#include "chat/jinja/value.h"
#include "chat/message.h"

namespace snug::chat::go {

jinja::Value tools_value(std::span<const Tool> tools);
jinja::Value call_value(const ToolCall& call, std::size_t index);

}  // namespace snug::chat::go
