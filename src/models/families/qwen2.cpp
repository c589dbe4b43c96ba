// Qwen 2 and 2.5. Phi-3 is the same pass, with fused tensors and no biases.
#include "models/families/families.h"

namespace snug::models {

ValueId qwen2(Network& net) {
  ValueId x = net.embed_tokens();
  const ValueId angles = net.rope_angles();
  while (net.next_layer()) {
    const Heads heads = net.project_heads(net.rms_norm(x, "attn_norm"));
    x = net.add(x, net.attend(net.rope(heads, angles, RopePairs::halves)));
    x = net.add(x, net.gated_feed_forward(net.rms_norm(x, "ffn_norm")));
  }
  return net.rms_norm(x, "output_norm");
}

}  // namespace snug::models
