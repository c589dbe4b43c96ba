// What stands in for the renderers and parsers that are built into Ollama, which a manifest may name.
#pragma once

#include <string>
#include <string_view>

#include "chat/formats.h"

namespace snug::chat {

// In Jinja. Throws for a name that has none.
std::string built_in_template(std::string_view renderer);

// Returns whether the name is known.
bool apply_built_in_parser(std::string_view parser, Dialect& dialect);

[[noreturn]] void refuse_parser(std::string_view parser);

}  // namespace snug::chat
