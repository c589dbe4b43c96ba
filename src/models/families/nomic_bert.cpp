// nomic-embed-text 1 and 1.5.
#include "models/families/families.h"

namespace snug::models {

ValueId nomic_bert(Network& net) {
  ValueId x = net.layer_norm(net.add_token_types(net.embed_tokens()), "token_embd_norm");
  const ValueId angles = net.rope_angles();
  while (net.next_layer()) {
    const Heads heads = net.rope(net.project_heads(x), angles, RopePairs::halves);
    x = net.layer_norm(net.add(x, net.attend(heads)), "attn_output_norm");
    x = net.layer_norm(net.add(x, net.gated_feed_forward(x)), "layer_output_norm");
  }
  return x;
}

}  // namespace snug::models
