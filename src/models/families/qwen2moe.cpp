// Qwen 1.5 and 2 with experts, one of them shared.
#include "models/families/families.h"

namespace snug::models {

ValueId qwen2moe(Network& net) {
  ValueId x = net.embed_tokens();
  const ValueId angles = net.rope_angles();
  while (net.next_layer()) {
    const Heads heads = net.project_heads(net.rms_norm(x, "attn_norm"));
    x = net.add(x, net.attend(net.rope(heads, angles, RopePairs::halves)));
    x = net.add(x, net.mixture_of_experts(net.rms_norm(x, "ffn_norm"), {.normalised = false}));
  }
  return net.rms_norm(x, "output_norm");
}

}  // namespace snug::models
