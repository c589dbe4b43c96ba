// DeepSeek V2, V3 and R1, Kimi K2 and GLM-4.7-Flash. All heads' keys and values follow from one latent row a token.
#include <cmath>

#include "base/error.h"
#include "models/families/families.h"

namespace snug::models {
namespace {

struct Sizes {
  int heads = 0;
  int rotated = 0;  // a key's last numbers, which all heads share
  int plain = 0;    // its others
  int value = 0;
  int latent = 0;
};

struct Parts {
  ValueId queries;
  ValueId rotated_queries;
  ValueId latent;
  ValueId rotated_key;
};

Sizes read_sizes(Network& net, int rotated) {
  constexpr int latent_step = 32;  // the attention kernels' own
  Sizes size{.heads = net.attention().heads, .rotated = rotated};
  size.latent = net.settings().count("attention.kv_lora_rank", graph::max_head_size - rotated);
  // Of the two pairs of lengths, one is a head's and one the cache's. Ollama's GLM has them the other way round.
  const auto length = [&](std::string_view key, int other) {
    return net.graph().family == "glm4moelite" ? other : net.settings().count(key, graph::max_head_size, other);
  };
  size.plain = length("attention.key_length_mla", net.attention().key_size) - rotated;
  size.value = length("attention.value_length_mla", net.attention().value_size);
  if (size.plain < 1) fail("the model rotates {} numbers of heads that have {}", rotated, size.plain + rotated);
  if (size.latent % latent_step != 0) {
    fail("the model's {} is {}, and must be a multiple of {}", net.settings().full_key("attention.kv_lora_rank"),
         size.latent, latent_step);
  }
  return size;
}

Parts project_parts(Network& net, ValueId x, ValueId angles, const Sizes& size) {
  const int key = size.plain + size.rotated;
  const bool narrowed = net.has("attn_q_a");
  const int rows = narrowed ? net.settings().count("attention.q_lora_rank", Settings::most_width) : size.heads * key;
  graph::Matmul matmul{net.take_fused("attn_kv_a_mqa", net.width(), {size.latent, size.rotated})};
  matmul.linears.push_back(net.take_linear(narrowed ? "attn_q_a" : "attn_q", net.width(), rows));
  const std::vector<ValueId> parts = net.add_node(std::move(matmul), {x}, {size.latent, size.rotated, rows});

  const auto rotate = [&](ValueId heads) {
    return net.apply(graph::Rope{size.rotated, RopePairs::adjacent}, {heads, angles}, net.width_of(heads));
  };
  const ValueId queries =
      narrowed ? net.project(net.rms_norm(parts[2], "attn_q_a_norm"), "attn_q_b", size.heads * key) : parts[2];
  return {queries, rotate(net.pick({queries}, size.heads, {{0, size.plain, size.rotated, key}})),
          net.rms_norm(parts[0], "attn_kv_a_norm"), rotate(parts[1])};
}

ValueId project_by_head(Network& net, ValueId x, std::string_view name, int heads, int rows) {
  const graph::WeightId matrix = net.add_weight(
      net.tensors().take(net.tensor_name(name), graph::Use::matrix, net.width_of(x) / heads, rows, heads));
  return net.apply(graph::HeadMatmul{matrix, heads}, {x}, heads * rows);
}

// The queries are carried into the latent space and the results out of it, so the cache holds only the latent row.
ValueId attend_to_latents(Network& net, const Parts& parts, const Sizes& size, graph::Attention attention) {
  attention.kv_heads = 1;
  attention.key_size = size.latent + size.rotated;
  attention.value_size = size.latent;
  attention.latent = true;
  const std::vector<graph::Pick::Piece> joined = {{0, 0, size.latent, size.latent}, {1, 0, size.rotated, size.rotated}};
  const ValueId plain = net.pick({parts.queries}, size.heads, {{0, 0, size.plain, size.plain + size.rotated}});
  const ValueId carried = project_by_head(net, plain, "attn_k_b", size.heads, size.latent);
  const Heads heads{net.pick({carried, parts.rotated_queries}, size.heads, joined),
                    net.pick({parts.latent, parts.rotated_key}, 1, joined), parts.latent};
  return project_by_head(net, net.weigh_values(heads, attention), "attn_v_b", size.heads, size.value);
}

// Older files have only the matrix that leads out of the latent space, and so cache every head's key and value.
ValueId attend_to_heads(Network& net, const Parts& parts, const Sizes& size, graph::Attention attention) {
  attention.kv_heads = size.heads;
  attention.key_size = size.plain + size.rotated;
  attention.value_size = size.value;
  const int both = size.plain + size.value;
  const ValueId expanded = net.project(parts.latent, "attn_kv_b", size.heads * both);
  const Heads heads{
      net.pick({parts.queries, parts.rotated_queries}, size.heads,
               {{0, 0, size.plain, attention.key_size}, {1, 0, size.rotated, size.rotated}}),
      net.pick({expanded, parts.rotated_key}, size.heads, {{0, 0, size.plain, both}, {1, 0, size.rotated, 0}}),
      net.pick({expanded}, size.heads, {{0, size.plain, size.value, both}})};
  return net.weigh_values(heads, attention);
}

// YaRN's magnitude must meet all of a key, not only its rotated numbers, so it moves to the scores. Returns their
// factor.
float take_magnitude(const Settings& settings, Rotation& rotation) {
  const float slope = settings.positive("rope.scaling.yarn_log_multiplier", 0);
  if (slope == 0 || !rotation.yarn || rotation.factor <= 1) return 1;
  rotation.magnitude /= rotation.yarn_magnitude();
  return static_cast<float>(std::pow(1 + slope * std::log(rotation.factor), 2));
}

}  // namespace

ValueId deepseek2(Network& net) {
  if (net.settings().positive("attention.temperature_scale", 0) != 0) {
    fail("the model scales its attention by the position, as Mistral Large 3 does, which snug cannot run");
  }
  Rotation rotation = net.rotation();
  const Sizes size = read_sizes(net, rotation.rotated);
  graph::Attention attention = net.attention();
  attention.scale = take_magnitude(net.settings(), rotation) / std::sqrt(static_cast<float>(size.plain + size.rotated));

  ValueId x = net.embed_tokens();
  const ValueId angles = net.rope_angles(rotation);
  while (net.next_layer()) {
    const Parts parts = project_parts(net, net.rms_norm(x, "attn_norm"), angles, size);
    const ValueId weighed = (net.has("attn_k_b") ? attend_to_latents : attend_to_heads)(net, parts, size, attention);
    x = net.add(x, net.project(weighed, net.either("attn_output", "attn_out"), net.width()));
    const ValueId normed = net.rms_norm(x, "ffn_norm");
    x = net.add(x,
                net.has_experts() ? net.mixture_of_experts(normed, net.read_route()) : net.gated_feed_forward(normed));
  }
  return net.rms_norm(x, "output_norm");
}

}  // namespace snug::models
