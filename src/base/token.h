#pragma once

#include <cstdint>

namespace snug {

// An index into a model's vocabulary.
using Token = std::int32_t;

}  // namespace snug
