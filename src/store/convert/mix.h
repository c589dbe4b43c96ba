// Which type each tensor gets. The mixes are llama.cpp's, so that a name such as Q4_K_M means what users expect.
#pragma once

#include "store/convert/convert.h"
#include "store/convert/recipe.h"

namespace snug::store::convert {

struct Mix {
  Quantization quantization;
  std::string_view name;
  std::uint32_t file_type;  // GGUF's general.file_type
  gguf::Type usual_type;
};

const Mix& choose_mix(Quantization asked, const Recipe& recipe);

gguf::Type choose_type(const Mix& mix, const Recipe& recipe, const Target& target);

}  // namespace snug::store::convert
