// OLMo 2, and OLMo 3, which adds windows and stretches only the layers that have none.
#include <cmath>

#include "models/families/families.h"
#include "models/windows.h"

namespace snug::models {

ValueId olmo2(Network& net) {
  const std::vector<int> windows = read_windows(net.settings(), net.graph().layers, 4);
  Rotation global = net.rotation();
  // Some files spell out YaRN's own magnitude, which must not count twice.
  if (std::abs(global.magnitude - global.yarn_magnitude()) < 1e-4) global.magnitude = 1;

  ValueId x = net.embed_tokens();
  const ValueId global_angles = net.rope_angles(global);
  const ValueId local_angles = net.rope_angles(global.unscaled());
  while (net.next_layer()) {
    const int window = windows[net.layer()];
    Heads heads = net.project_heads(x);
    heads.queries = net.rms_norm(heads.queries, "attn_q_norm");
    heads.keys = net.rms_norm(heads.keys, "attn_k_norm");
    heads = net.rope(heads, window > 0 ? local_angles : global_angles, RopePairs::halves);
    x = net.add(x, net.rms_norm(net.attend_within(heads, window), "post_attention_norm"));
    x = net.add(x, net.rms_norm(net.gated_feed_forward(x), "post_ffw_norm"));
  }
  return net.rms_norm(x, "output_norm");
}

}  // namespace snug::models
