// GLM 4.5 to 4.7, and Air, whose heads have no norms.
#include "models/families/families.h"

namespace snug::models {

ValueId glm4moe(Network& net) {
  ValueId x = net.embed_tokens();
  const ValueId angles = net.rope_angles();
  while (net.next_layer()) {
    Heads heads = net.project_heads(net.rms_norm(x, "attn_norm"));
    if (net.has("attn_q_norm")) heads = net.rms_norm_heads(heads);
    x = net.add(x, net.attend(net.rope(heads, angles, RopePairs::halves)));
    const ValueId normed = net.rms_norm(x, "post_attention_norm");
    x = net.add(x,
                net.has_experts() ? net.mixture_of_experts(normed, net.read_route()) : net.gated_feed_forward(normed));
  }
  return net.rms_norm(x, "output_norm");
}

}  // namespace snug::models
