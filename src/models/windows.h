#pragma once

#include <vector>

#include "models/settings.h"

namespace snug::models {

// For each layer, how many tokens it sees, or 0 for all. Unless the file says otherwise, the window is `usual`, and the
// last of every `period` layers has none.
std::vector<int> read_windows(const Settings& settings, int layers, int period, int usual = 0);

}  // namespace snug::models
