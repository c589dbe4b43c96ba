// Each returns the last layer's output, ready for the output head.
#pragma once

#include "models/network.h"

namespace snug::models {

ValueId bert(Network& net);
ValueId gpt2(Network& net);
ValueId llama(Network& net);
ValueId nomic_bert(Network& net);
ValueId qwen2(Network& net);
ValueId qwen3(Network& net);

}  // namespace snug::models
