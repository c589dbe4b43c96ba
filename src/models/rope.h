#pragma once

#include "graph/graph.h"
#include "models/settings.h"

namespace snug::models {

// The frequencies and the magnitude, with the file's scaling applied. The caller adds any divisors.
graph::RopeAngles read_rope(const Settings& settings, int head_size, int trained_context);

}  // namespace snug::models
