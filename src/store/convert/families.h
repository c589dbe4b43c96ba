// The model families, as transformers describes them and as GGUF does.
#pragma once

#include "store/convert/json.h"
#include "store/convert/recipe.h"

namespace snug::store::convert {

// Throws unless snug converts such a model.
void check_family(const Json& config);

// All but the vocabulary. Every tensor in the checkpoint must have a place, and the shape that `config` gives it.
Recipe make_recipe(const Json& config, const Checkpoint& checkpoint);

}  // namespace snug::store::convert
