// Gated DeltaNet: what stands in for attention in most layers of a hybrid model.
#pragma once

#include "models/network.h"

namespace snug::models {

bool has_delta_net(const Network& net);
ValueId delta_net(Network& net, ValueId x);

}  // namespace snug::models
