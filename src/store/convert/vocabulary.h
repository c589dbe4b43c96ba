#pragma once

#include "store/convert/convert.h"
#include "store/convert/json.h"
#include "store/convert/recipe.h"

namespace snug::store::convert {

// Adds the tokens, their roles and the chat template.
void add_vocabulary(Recipe& recipe, Repository& repository, const Json& config);

}  // namespace snug::store::convert
