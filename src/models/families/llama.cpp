// Llama 2 and 3, Mistral, SmolLM and Mixtral.
#include "models/families/families.h"

namespace snug::models {

ValueId llama(Network& net) {
  ValueId x = net.embed_tokens();
  const ValueId angles = net.rope_angles();
  while (net.next_layer()) {
    const Heads heads = net.project_heads(net.rms_norm(x, "attn_norm"));
    x = net.add(x, net.attend(net.rope(heads, angles, RopePairs::adjacent)));
    const ValueId normed = net.rms_norm(x, "ffn_norm");
    x = net.add(x, net.has_experts() ? net.mixture_of_experts(normed) : net.gated_feed_forward(normed));
  }
  return net.rms_norm(x, "output_norm");
}

}  // namespace snug::models
