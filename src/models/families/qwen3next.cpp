// Qwen3-Next and Qwen 3.5, dense or with experts: most layers are recurrent, and the others attend through a gate.
// Qwen 3.5 gives a token three coordinates, which for text are all its position.
#include "base/error.h"
#include "models/delta_net.h"
#include "models/families/families.h"

namespace snug::models {
namespace {

// Each head's queries are followed by its gates.
ValueId gated_attention(Network& net, ValueId x, ValueId angles) {
  const graph::Attention shape = net.attention();
  const int size = shape.key_size;
  if (shape.value_size != size) fail("the model's keys have {} numbers, and its values must have as many", size);
  Heads heads = net.project_heads(x, 2 * size);
  const ValueId gates = net.pick({heads.queries}, shape.heads, {{0, size, size, 2 * size}});
  heads.queries = net.pick({heads.queries}, shape.heads, {{0, 0, size, 2 * size}});
  x = net.weigh_values(net.rope(net.rms_norm_heads(heads), angles, RopePairs::halves), shape);
  return net.project(net.gate(x, gates, graph::Activation::sigmoid), "attn_output", net.width());
}

}  // namespace

ValueId qwen3next(Network& net) {
  net.tensors().pass_over("mtp.");  // Ollama's name for the layers that guess further tokens
  ValueId x = net.embed_tokens();
  const ValueId angles = net.rope_angles();
  while (net.next_layer()) {
    ValueId normed = net.rms_norm(x, "attn_norm");
    x = net.add(x, has_delta_net(net) ? delta_net(net, normed) : gated_attention(net, normed, angles));
    normed = net.rms_norm(x, "post_attention_norm");
    x = net.add(x, net.has_experts() ? net.mixture_of_experts(normed) : net.gated_feed_forward(normed));
  }
  return net.rms_norm(x, "output_norm");
}

}  // namespace snug::models
