#pragma once

#include "cli/console.h"
#include "cli/options.h"

namespace snug::cli {

// Talks with the user at the terminal until they leave.
void chat_interactively(const Options& options, Console& console);

}  // namespace snug::cli
