#pragma once

#include "store/convert/convert.h"
#include "store/convert/recipe.h"

namespace snug::store::convert {

// Adds how an embedding model pools its tokens, if sentence-transformers' files are there to say.
void add_pooling(Recipe& recipe, Repository& repository);

}  // namespace snug::store::convert
