// Ollama's Modelfile: where a model's weights are, and its definition.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "store/catalog.h"

namespace snug::store {

struct Modelfile {
  std::vector<std::string> from;
  Definition definition;
  std::vector<std::string> adapters;
};

// `text` is UTF-8. Opens no file. Throws with the number of the faulty line.
Modelfile parse_modelfile(std::string_view text);

// In lower case. Throws for one that a model's own messages cannot have.
std::string checked_role(std::string_view role);

// One from which `parse_modelfile` reads the same model.
std::string format_modelfile(const Description& model);

}  // namespace snug::store
