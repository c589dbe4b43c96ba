// BERT: all-MiniLM, BGE, E5, mxbai-embed and the cross-encoders.
#include "models/families/families.h"

namespace snug::models {

ValueId bert(Network& net) {
  ValueId x = net.add_token_types(net.embed_tokens());
  x = net.layer_norm(net.add(x, net.embed_positions()), "token_embd_norm");
  while (net.next_layer()) {
    x = net.layer_norm(net.add(x, net.attend(net.project_heads(x))), "attn_output_norm");
    x = net.layer_norm(net.add(x, net.gelu_feed_forward(x)), "layer_output_norm");
  }
  return x;
}

}  // namespace snug::models
