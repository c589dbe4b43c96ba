#pragma once

#include <string>
#include <variant>

#include "cli/options.h"

namespace snug::cli {

// The options from the arguments and, for flags that are not among them, from the environment. Or else the help or the
// version, if that was asked for. Throws Failure::usage.
std::variant<Options, std::string> read_command_line(int argc, const char* const* argv);

}  // namespace snug::cli
