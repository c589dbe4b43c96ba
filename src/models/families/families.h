// Each returns the last layer's output, ready for the output head.
#pragma once

#include "graph/vision.h"
#include "models/network.h"

namespace snug::models {

ValueId bert(Network& net);
ValueId deepseek2(Network& net);
ValueId gemma2(Network& net);
ValueId gemma3(Network& net);
ValueId glm4moe(Network& net);
ValueId gpt2(Network& net);
ValueId gpt_oss(Network& net);
ValueId granite(Network& net);
ValueId llama(Network& net);
ValueId nomic_bert(Network& net);
ValueId olmo2(Network& net);
ValueId qwen2(Network& net);
ValueId qwen2moe(Network& net);
ValueId qwen2vl(Network& net);
ValueId qwen3(Network& net);
ValueId qwen3next(Network& net);

ValueId gemma3_vision(Network& net, graph::Vision& vision);
ValueId qwen25_vision(Network& net, graph::Vision& vision);

}  // namespace snug::models
