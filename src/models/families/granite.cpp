// Granite 3 and Granite 4 without Mamba layers, dense or with experts: Llama's pass with four factors.
#include "models/families/families.h"

namespace snug::models {

ValueId granite(Network& net) {
  const Settings& settings = net.settings();
  const float residual = settings.positive("residual_scale", 1);
  const bool rotates = settings.flag("rope.scaling.finetuned", true);
  net.attention().scale = settings.positive("attention.scale", net.attention().scale);
  net.scale_logits(1 / settings.positive("logit_scale"));

  ValueId x = net.scale(net.embed_tokens(), settings.positive("embedding_scale", 1));
  const ValueId angles = net.rope_angles();
  while (net.next_layer()) {
    const Heads heads = net.project_heads(net.rms_norm(x, "attn_norm"));
    x = net.add(x, net.scale(net.attend(rotates ? net.rope(heads, angles, RopePairs::adjacent) : heads), residual));
    const ValueId normed = net.rms_norm(x, "ffn_norm");
    const ValueId fed = net.has_experts() ? net.mixture_of_experts(normed) : net.gated_feed_forward(normed);
    x = net.add(x, net.scale(fed, residual));
  }
  return net.rms_norm(x, "output_norm");
}

}  // namespace snug::models
