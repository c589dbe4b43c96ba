#pragma once

#include "store/convert/json.h"
#include "store/convert/recipe.h"

namespace snug::store::convert {

// Adds the context's length, and the rotary embedding with its scaling.
void add_rope(Recipe& recipe, const Json& config, std::uint32_t head_size);

}  // namespace snug::store::convert
