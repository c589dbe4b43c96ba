// What the GGUF file of a LoRA adapter holds, and where in PEFT's folder each tensor comes from.
#pragma once

#include "gguf/reader.h"
#include "store/convert/recipe.h"

namespace snug::store::convert {

inline constexpr std::string_view peft_weights = "adapter_model.safetensors";

// Throws for anything but a plain LoRA, and for a tensor that it cannot place in `model`.
Recipe make_adapter_recipe(Repository& repository, const Checkpoint& checkpoint, const gguf::Header& model);

}  // namespace snug::store::convert
