// Gemma 2 and 3. Their files' norms have the 1 added already.
#include <cmath>

#include "base/error.h"
#include "models/families/families.h"
#include "models/windows.h"

namespace snug::models {
namespace {

// The 27B models scale their scores as if the heads shared the width. No file says so.
void scale_as_27b(Network& net) {
  net.attention().scale = std::sqrt(static_cast<float>(net.attention().heads) / static_cast<float>(net.width()));
}

ValueId embed(Network& net) { return net.scale(net.embed_tokens(), std::sqrt(static_cast<float>(net.width()))); }

ValueId finish_layer(Network& net, ValueId x, Heads heads, int window) {
  x = net.add(x, net.rms_norm(net.attend_within(heads, window), "post_attention_norm"));
  const ValueId fed = net.gated_feed_forward(net.rms_norm(x, "ffn_norm"), graph::Activation::gelu);
  return net.add(x, net.rms_norm(fed, "post_ffw_norm"));
}

}  // namespace

ValueId gemma2(Network& net) {
  const int layers = net.graph().layers;
  const std::vector<int> windows = read_windows(net.settings(), layers, 2, 4096);
  if (layers == 46) scale_as_27b(net);
  net.attention().cap = net.settings().positive("attn_logit_softcapping", 50);
  net.scale_logits(1, net.settings().positive("final_logit_softcapping", 30));

  ValueId x = embed(net);
  const ValueId angles = net.rope_angles();
  while (net.next_layer()) {
    const Heads heads = net.project_heads(net.rms_norm(x, "attn_norm"));
    x = finish_layer(net, x, net.rope(heads, angles, RopePairs::halves), windows[net.layer()]);
  }
  return net.rms_norm(x, "output_norm");
}

ValueId gemma3(Network& net) {
  if (net.tensors().has("dense.0.weight")) fail("the model is EmbeddingGemma, which snug cannot run");
  const Settings& settings = net.settings();
  const int layers = net.graph().layers;
  const std::vector<int> windows = read_windows(settings, layers, 6);
  if (layers == 62) scale_as_27b(net);

  // Ollama's files name the bases in their own way, and lack the epsilon and the stretch of 4B, 12B and 27B. Its 1B has
  // a cap, which the model was not trained with.
  Rotation global = net.rotation(read_rope_base(settings, "rope.global.freq_base", 1e6));
  Rotation local = global.unscaled();
  local.base = read_rope_base(settings, "rope.freq_base_swa", read_rope_base(settings, "rope.local.freq_base", 1e4));
  if (layers == 34 || layers == 48 || layers == 62) global.factor = settings.positive("rope.scaling.factor", 8);
  if (layers != 26) net.scale_logits(1, settings.positive("final_logit_softcapping", 0));
  net.assume_epsilon(1e-6F);

  ValueId x = embed(net);
  const ValueId global_angles = net.rope_angles(global);
  const ValueId local_angles = net.rope_angles(local);
  while (net.next_layer()) {
    const int window = windows[net.layer()];
    const Heads heads = net.rms_norm_heads(net.project_heads(net.rms_norm(x, "attn_norm")));
    x = finish_layer(net, x, net.rope(heads, window > 0 ? local_angles : global_angles, RopePairs::halves), window);
  }
  return net.rms_norm(x, "output_norm");
}

}  // namespace snug::models
