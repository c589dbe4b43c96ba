// GPT-2.
#include "models/families/families.h"

namespace snug::models {

ValueId gpt2(Network& net) {
  ValueId x = net.embed_tokens();
  x = net.add(x, net.embed_positions());
  while (net.next_layer()) {
    x = net.add(x, net.attend(net.project_heads(net.layer_norm(x, "attn_norm"))));
    x = net.add(x, net.gelu_feed_forward(net.layer_norm(x, "ffn_norm")));
  }
  return net.layer_norm(x, "output_norm");
}

}  // namespace snug::models
