// The parameters that a Modelfile can set.
#pragma once

#include <string_view>
#include <vector>

#include "store/definition.h"

namespace snug::store {

// The name in lower case, and a number or a boolean as JSON spells it. Throws for a name that Ollama does not know, and
// for a value of the wrong kind.
Parameter checked_parameter(std::string_view name, std::string_view value);

// Each name in `changes` loses the values that it had.
void override_parameters(std::vector<Parameter>& parameters, const std::vector<Parameter>& changes);

// Throws if no request could use its stop strings.
void check_stops(const Definition& definition);

}  // namespace snug::store
