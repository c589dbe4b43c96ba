// What a model's own parameters, system message and template do to the options.
#pragma once

#include <vector>

#include "cli/console.h"
#include "cli/options.h"

namespace snug::cli {

// Obtains MODEL, and fills in from its definition what no flag or variable has set.
Options with_model_settings(const Options& options, Console& console);
Options with_definition(Options options, store::Definition own_definition, Console& console);

// Does what the parameter's flag would. Returns false if snug has no use for it, and throws for a value out of range.
bool take_parameter(const store::Parameter& parameter, Options& options);

// Likewise, with a warning for those that have no effect.
void take_parameters(const std::vector<store::Parameter>& parameters, Options& options, Console& console);

}  // namespace snug::cli
