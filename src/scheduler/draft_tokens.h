#pragma once

#include <optional>
#include <string>

#include "gguf/metadata.h"

namespace snug::scheduler {

// Says why a draft model's tokens are not the model's. Nothing if they are, but for a few at the end, where the sizes
// of one family differ in padding and added tokens.
std::optional<std::string> difference_in_tokens(const gguf::Metadata& model, const gguf::Metadata& draft);

}  // namespace snug::scheduler
