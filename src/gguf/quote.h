#pragma once

#include <string>
#include <string_view>

namespace snug::gguf {

// Text from a file, made fit for a message: in quotes, escaped, and cut if it is long.
std::string quote(std::string_view text);

}  // namespace snug::gguf
