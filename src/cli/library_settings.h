// The settings of snug_open, which are the command line's.
#pragma once

#include "cli/options.h"

namespace snug::cli {

struct LibrarySettings {
  Options options;  // as for `snug serve MODEL`
  bool pulls = true;
};

// Falls back on the settings' variables. Throws Failure::usage.
LibrarySettings read_library_settings(std::string_view model, std::string_view json);

}  // namespace snug::cli
