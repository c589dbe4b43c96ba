// Ollama's Modelfile: where a model's weights are, and its definition.
#pragma once

#include <string>

#include "store/catalog.h"

namespace snug::store {

std::string format_modelfile(const Description& model);

}  // namespace snug::store
