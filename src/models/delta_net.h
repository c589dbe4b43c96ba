// Gated DeltaNet: what stands in for attention in most layers of a hybrid model.
#pragma once

#include "models/network.h"

namespace snug::models {

// The order of the value heads, where several share a key head. The converters change it for Qwen 3.5.
enum class ValueHeads { in_runs, in_turn };

bool has_delta_net(const Network& net);
ValueId delta_net(Network& net, ValueId x, ValueHeads order);

}  // namespace snug::models
