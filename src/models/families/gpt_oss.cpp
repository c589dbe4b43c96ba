// gpt-oss. Ollama's files name three tensors differently, and do not say that their RoPE is YaRN.
#include "base/error.h"
#include "models/families/families.h"

namespace snug::models {

ValueId gpt_oss(Network& net) {
  if (net.tensors().has("blk.0.ffn_gate_up_exps.weight")) {
    fail("the file is an early conversion of gpt-oss, which interleaves the experts' matrices: pull the model again");
  }
  const int window = net.settings().count("attention.sliding_window", Settings::most_context);
  Rotation rotation = net.rotation();
  rotation.yarn = true;

  ValueId x = net.embed_tokens();
  const ValueId angles = net.rope_angles(rotation);
  while (net.next_layer()) {
    graph::Attention attention = net.attention();
    attention.window = net.layer() % 2 == 0 ? window : 0;
    attention.sinks = net.take_vector("attn_sinks", attention.heads, net.has("attn_sinks", "") ? "" : ".weight");
    const Heads heads = net.project_heads(net.rms_norm(x, "attn_norm"));
    x = net.add(x, net.attend(net.rope(heads, angles, RopePairs::halves), attention));
    const ValueId normed = net.rms_norm(x, net.either("post_attention_norm", "ffn_norm"));
    x = net.add(x, net.mixture_of_experts(normed, {}, graph::Activation::clamped));
  }
  return net.rms_norm(x, "output_norm");
}

}  // namespace snug::models
