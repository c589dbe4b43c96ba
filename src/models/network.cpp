#include "models/network.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"

namespace snug::models {
namespace {

using graph::Use;

graph::Attention read_attention(const Settings& settings, int width) {
  graph::Attention shape;
  shape.heads = settings.count("attention.head_count", Settings::most_heads);
  shape.kv_heads = settings.largest_count("attention.head_count_kv", Settings::most_heads, shape.heads);
  shape.key_size = settings.count("attention.key_length", graph::max_head_size, width / shape.heads);
  shape.value_size = settings.count("attention.value_length", graph::max_head_size, width / shape.heads);
  if (shape.heads % shape.kv_heads != 0) {
    fail("the model's {} heads cannot share its {} key and value heads evenly", shape.heads, shape.kv_heads);
  }
  for (const int size : {shape.key_size, shape.value_size}) {
    if (size < 1 || size > graph::max_head_size) {
      fail("the model's heads have {} numbers, and must have from 1 to {}", size, graph::max_head_size);
    }
  }
  shape.scale = 1 / std::sqrt(static_cast<float>(shape.key_size));
  return shape;
}

}  // namespace

Network::Network(const gguf::Header& header, std::string_view family, Kind kind)
    : Builder(header, family),
      width_(settings().count("embedding_length", Settings::most_width)),
      experts_(settings().count("expert_count", graph::max_experts, 0)),
      attention_(read_attention(settings(), width_)) {
  count_layers();
  graph().vocabulary = tensors().rows_of("token_embd.weight", Settings::most_vocabulary);
  graph().trained_context = settings().count("context_length", Settings::most_context);
  read_purpose(kind);
}

void Network::read_purpose(Kind kind) {
  enum Code { none, mean, cls, last, rank };  // as GGUF numbers the ways of pooling
  const std::int64_t code = settings().code("pooling_type");
  if (code < none || code > rank) {
    fail("the model's {} is {}, and must be from 0 to 4", settings().full_key("pooling_type"), code);
  }
  graph().causal = attention_.causal = kind == Kind::decoder && settings().flag("attention.causal", true);
  // Most rerankers' files say nothing of their pooling.
  if (code == rank || tensors().has("cls.output.weight")) {
    if (graph().causal)
      fail("the model is a reranker made from a chat model, and snug runs only cross-encoders such as BERT");
    graph().purpose = graph::Purpose::scores;
    graph().pooling = graph::Pooling::first;
  } else if (code != none || !graph().causal) {
    graph().purpose = graph::Purpose::embeddings;
    if (code != last) graph().pooling = code == cls ? graph::Pooling::first : graph::Pooling::mean;
  }
}

// The last blocks may be a head that drafts further tokens, which is no part of the pass.
void Network::count_layers() {
  const int blocks = settings().count("block_count", Settings::most_layers);
  graph().layers = blocks - settings().count("nextn_predict_layers", blocks - 1, 0);
  for (int block = graph().layers; block < blocks; ++block) tensors().pass_over(fmt::format("blk.{}.", block));
}

ValueId Network::project(ValueId x, std::string_view name, int rows) {
  return apply(graph::Matmul{{take_linear(name, width_of(x), rows)}}, {x}, rows);
}

ValueId Network::embed_tokens() {
  const bool tied = graph().purpose == graph::Purpose::answers && !tensors().has("output.weight");
  const Use use = tied ? Use::matrix : Use::table;
  token_table_ = add_weight(tensors().take("token_embd.weight", use, width_, graph().vocabulary));
  return apply(graph::Embed{token_table_}, {}, width_);
}

ValueId Network::embed_positions() {
  graph().learned_positions = true;
  const auto table = add_weight(tensors().take("position_embd.weight", Use::table, width_, graph().trained_context));
  return apply(graph::Embed{table, graph::Embed::By::position}, {}, width_);
}

ValueId Network::add_token_types(ValueId x) {
  const std::string name = "token_types.weight";
  if (!tensors().has(name)) return x;
  const auto table =
      add_weight(tensors().take(name, Use::table, width_, tensors().rows_of(name, Settings::most_width)));
  return add(x, apply(graph::Embed{table, graph::Embed::By::text}, {}, width_));
}

Rotation Network::rotation(float base) {
  return read_rotation(settings(), attention_.key_size, graph().trained_context, base);
}

ValueId Network::rope_angles(const Rotation& rotation) {
  graph::RopeAngles angles = angles_of(rotation);
  const int pairs = static_cast<int>(angles.frequencies.size());
  if (tensors().has("rope_freqs.weight")) {
    angles.divisors = take_vector("rope_freqs", pairs);
  } else if (tensors().has("rope_factors_long.weight")) {
    angles.divisors = take_vector("rope_factors_short", pairs);
    angles.long_divisors = take_vector("rope_factors_long", pairs);
  }
  return apply(std::move(angles), {}, 2 * pairs);
}

ValueId Network::add(ValueId x, ValueId y) { return apply(graph::Add{}, {x, y}, width_of(x)); }

ValueId Network::scale(ValueId x, float factor, float cap) {
  return factor == 1 && cap == 0 ? x : apply(graph::Scale{factor, cap}, {x}, width_of(x));
}

ValueId Network::gate(ValueId x, ValueId gates, graph::Activation activation) {
  return apply(graph::Gate{activation}, {x, gates}, width_of(x));
}

ValueId Network::pick(std::vector<ValueId> inputs, int heads, std::vector<graph::Pick::Piece> pieces) {
  int width = 0;
  for (const graph::Pick::Piece& piece : pieces) width += heads * piece.size;
  return apply(graph::Pick{std::move(pieces), heads}, std::move(inputs), width);
}

ValueId Network::norm(ValueId x, std::string_view name, int size, bool centred) {
  graph::Norm operation{.scale = take_vector(name, size), .centred = centred};
  if (has(name, ".bias")) operation.bias = take_vector(name, size, ".bias");
  operation.epsilon = settings().positive(centred ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon",
                                          usual_epsilon_);
  return apply(operation, {x}, width_of(x));
}

ValueId Network::rms_norm(ValueId x, std::string_view name) { return norm(x, name, width_of(x), false); }

ValueId Network::layer_norm(ValueId x, std::string_view name) { return norm(x, name, width_of(x), true); }

Heads Network::project_heads(ValueId x, int query_size) {
  const int queries = attention_.heads * query_size;
  const int keys = attention_.kv_heads * attention_.key_size;
  const int values = attention_.kv_heads * attention_.value_size;
  graph::Matmul matmul;
  if (has("attn_qkv")) {
    matmul.linears = take_fused("attn_qkv", width_, {queries, keys, values});
  } else {
    matmul.linears = {take_linear("attn_q", width_, queries), take_linear("attn_k", width_, keys),
                      take_linear("attn_v", width_, values)};
  }
  const std::vector<ValueId> heads = add_node(std::move(matmul), {x}, {queries, keys, values});
  return {heads[0], heads[1], heads[2]};
}

Heads Network::rms_norm_heads(Heads heads) {
  heads.queries = norm(heads.queries, "attn_q_norm", attention_.key_size, false);
  heads.keys = norm(heads.keys, "attn_k_norm", attention_.key_size, false);
  return heads;
}

Heads Network::rope(Heads heads, ValueId angles, RopePairs pairs) {
  for (ValueId* x : {&heads.queries, &heads.keys})
    *x = apply(graph::Rope{attention_.key_size, pairs}, {*x, angles}, width_of(*x));
  return heads;
}

ValueId Network::weigh_values(Heads heads, const graph::Attention& attention) {
  if (!attention.causal && (attention.window > 0 || attention.latent)) {
    fail("the model is not causal and has {}, which snug cannot run",
         attention.latent ? "latent attention" : "a sliding window");
  }
  const ValueId x = apply(attention, {heads.queries, heads.keys, heads.values}, attention.heads * attention.value_size);
  // After the last attention no token looks at another, so only those whose logits are asked for go on.
  return layer() == graph().layers - 1 ? select_outputs(x) : x;
}

ValueId Network::attend(Heads heads, const graph::Attention& attention) {
  return project(weigh_values(heads, attention), either("attn_output", "attn_out"), width_);
}

ValueId Network::attend_within(Heads heads, int window) {
  graph::Attention attention = attention_;
  attention.window = window;
  return attend(heads, attention);
}

ValueId Network::gated_feed_forward(ValueId x, graph::Activation activation) {
  const int hidden = settings().count("feed_forward_length", Settings::most_width);
  const bool fused = !has("ffn_gate") && tensors().rows_of(tensor_name("ffn_up"), 2 * hidden) > hidden;
  const std::vector<graph::Linear> linears =
      fused ? take_fused("ffn_up", width_, {hidden, hidden})
            : std::vector{take_linear("ffn_gate", width_, hidden), take_linear("ffn_up", width_, hidden)};
  return project(apply(graph::GatedMatmul{linears[0], linears[1], activation}, {x}, hidden), "ffn_down", width_);
}

ValueId Network::gelu_feed_forward(ValueId x) {
  const int hidden = settings().count("feed_forward_length", Settings::most_width);
  const graph::GatedMatmul up{.up = take_linear("ffn_up", width_, hidden), .activation = graph::Activation::gelu};
  return project(apply(up, {x}, hidden), "ffn_down", width_);
}

ValueId Network::classify(ValueId x) {
  if (tensors().has("cls.weight")) {
    const graph::GatedMatmul pooler{.up = take_linear("cls", width_, width_), .activation = graph::Activation::tanh};
    x = apply(pooler, {x}, width_);
  }
  return project(x, "cls.output", tensors().rows_of("cls.output.weight", Settings::most_width));
}

graph::Graph Network::finish(ValueId x) {
  graph().pooled = x = select_outputs(x);
  const bool has_head = tensors().has("output.weight");
  if (graph().purpose == graph::Purpose::answers) {
    const graph::Linear head =
        has_head ? take_linear("output", width_, graph().vocabulary) : graph::Linear{token_table_};
    graph().logits =
        scale(apply(graph::Matmul{{head}}, {x}, graph().vocabulary), logit_scale_.factor, logit_scale_.cap);
    if (!has_head) graph().stages.back().weights.push_back(token_table_);
  } else {
    graph().logits = graph().pooled = graph().purpose == graph::Purpose::scores ? classify(x) : x;
    // A model that was made from a chat model may still have its head, which is never read.
    if (has_head) tensors().take("output.weight", Use::matrix, width_, graph().vocabulary);
  }
  tensors().check_all_taken(graph().family);
  return std::move(graph());
}

}  // namespace snug::models
