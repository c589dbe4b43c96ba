#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace snug::store {

std::string base64(std::string_view bytes);

// Skips white space, and does without the padding. Gives nothing if the text is not base64.
std::optional<std::string> from_base64(std::string_view text);

}  // namespace snug::store
