#include "models/network.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "models/rope.h"

namespace snug::models {
namespace {

using graph::Use;

graph::Attention read_attention(const Settings& settings, int width) {
  graph::Attention shape;
  shape.heads = settings.count("attention.head_count", Settings::most_heads);
  shape.kv_heads = settings.count("attention.head_count_kv", Settings::most_heads, shape.heads);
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
    : settings_(header.metadata, family),
      tensors_(header),
      width_(settings_.count("embedding_length", Settings::most_width)),
      experts_(settings_.count("expert_count", Settings::most_experts, 0)),
      attention_(read_attention(settings_, width_)) {
  graph_.family = family;
  graph_.layers = settings_.count("block_count", Settings::most_layers);
  graph_.vocabulary = tensors_.rows_of("token_embd.weight", Settings::most_vocabulary);
  graph_.trained_context = settings_.count("context_length", Settings::most_context);
  graph_.header_bytes = header.size;
  read_purpose(kind);
  start_stage(graph::StageKind::input);
}

void Network::read_purpose(Kind kind) {
  enum Code { none, mean, cls, last, rank };  // as GGUF numbers the ways of pooling
  const std::int64_t code = settings_.code("pooling_type");
  if (code < none || code > rank) {
    fail("the model's {} is {}, and must be from 0 to 4", settings_.full_key("pooling_type"), code);
  }
  graph_.causal = attention_.causal = kind == Kind::decoder && settings_.flag("attention.causal", true);
  // Most rerankers' files say nothing of their pooling.
  if (code == rank || tensors_.has("cls.output.weight")) {
    if (graph_.causal)
      fail("the model is a reranker made from a chat model, and snug runs only cross-encoders such as BERT");
    graph_.purpose = graph::Purpose::scores;
    graph_.pooling = graph::Pooling::first;
  } else if (code != none || !graph_.causal) {
    graph_.purpose = graph::Purpose::embeddings;
    if (code != last) graph_.pooling = code == cls ? graph::Pooling::first : graph::Pooling::mean;
  }
}

void Network::start_stage(graph::StageKind kind) {
  const std::size_t next = graph_.nodes.size();
  graph_.stages.push_back({.kind = kind, .layer = std::max(layer_, 0), .first_node = next, .end_node = next});
}

bool Network::next_layer() {
  const bool more = ++layer_ < graph_.layers;
  start_stage(more ? graph::StageKind::layer : graph::StageKind::head);
  return more;
}

std::string Network::tensor_name(std::string_view name, std::string_view suffix) const {
  const bool in_layer = layer_ >= 0 && layer_ < graph_.layers;
  return in_layer ? fmt::format("blk.{}.{}{}", layer_, name, suffix) : fmt::format("{}{}", name, suffix);
}

graph::WeightId Network::add_weight(graph::Weight weight) {
  graph_.weights.push_back(std::move(weight));
  return graph_.stages.back().weights.emplace_back(static_cast<graph::WeightId>(graph_.weights.size() - 1));
}

graph::WeightId Network::take_vector(const std::string& tensor, int size) {
  return add_weight(tensors_.take(tensor, Use::vector, size, 1));
}

graph::WeightId Network::take_experts(const std::string& name, int columns, int rows) {
  const auto single = [&](int expert) { return tensor_name(fmt::format("{}.{}", name, expert)); };
  if (!tensors_.has(single(0))) {
    return add_weight(tensors_.take(tensor_name(name + "_exps"), Use::matrix, columns, rows, experts_));
  }
  // Early Mixtral files have a tensor for each expert.
  graph::Weight all = tensors_.take(single(0), Use::matrix, columns, rows);
  for (int expert = 1; expert < experts_; ++expert) {
    const graph::Weight next = tensors_.take(single(expert), Use::matrix, columns, rows);
    if (next.type != all.type) fail("the tensors {} and {} must be of one type", all.name, next.name);
    all.experts.push_back(next.experts[0]);
  }
  return add_weight(std::move(all));
}

std::vector<graph::Linear> Network::take_fused(std::string_view name, int columns,
                                               std::initializer_list<int> part_rows) {
  const int all_rows = std::accumulate(part_rows.begin(), part_rows.end(), 0);
  const graph::Weight matrix = tensors_.take(tensor_name(name), Use::matrix, columns, all_rows);
  std::optional<graph::Weight> bias;
  if (tensors_.has(tensor_name(name, ".bias")))
    bias = tensors_.take(tensor_name(name, ".bias"), Use::vector, all_rows, 1);
  std::vector<graph::Linear> parts;
  int first = 0;
  for (const int rows : part_rows) {
    parts.push_back({.matrix = add_weight(slice(matrix, first, rows))});
    if (bias) parts.back().bias = add_weight(slice(*bias, first, rows));
    first += rows;
  }
  return parts;
}

graph::Linear Network::take_linear(std::string_view name, int columns, int rows) {
  return take_fused(name, columns, {rows})[0];
}

std::vector<ValueId> Network::add_node(graph::Operation operation, std::vector<ValueId> inputs,
                                       const std::vector<int>& widths) {
  graph::Rows rows = inputs.empty() ? graph::Rows::tokens : graph_[inputs[0]].rows;
  if (std::holds_alternative<graph::SelectOutputs>(operation)) rows = graph::Rows::outputs;
  std::vector<ValueId> outputs;
  for (const int width : widths) {
    outputs.push_back(static_cast<ValueId>(graph_.values.size()));
    graph_.values.push_back({width, rows});
  }
  graph_.nodes.push_back({std::move(operation), std::move(inputs), outputs, std::max(layer_, 0)});
  graph_.stages.back().end_node = graph_.nodes.size();
  return outputs;
}

ValueId Network::apply(graph::Operation operation, std::vector<ValueId> inputs, int width) {
  return add_node(std::move(operation), std::move(inputs), {width})[0];
}

ValueId Network::project(ValueId x, std::string_view name, int rows) {
  return apply(graph::Matmul{{take_linear(name, width_of(x), rows)}}, {x}, rows);
}

ValueId Network::select_outputs(ValueId x) {
  if (graph_[x].rows == graph::Rows::outputs || graph_.pooling == graph::Pooling::mean) return x;
  return apply(graph::SelectOutputs{}, {x}, width_of(x));
}

ValueId Network::embed_tokens() {
  const bool tied = graph_.purpose == graph::Purpose::answers && !tensors_.has("output.weight");
  const Use use = tied ? Use::matrix : Use::table;
  token_table_ = add_weight(tensors_.take("token_embd.weight", use, width_, graph_.vocabulary));
  return apply(graph::Embed{token_table_}, {}, width_);
}

ValueId Network::embed_positions() {
  graph_.learned_positions = true;
  const auto table = add_weight(tensors_.take("position_embd.weight", Use::table, width_, graph_.trained_context));
  return apply(graph::Embed{table, graph::Embed::By::position}, {}, width_);
}

ValueId Network::add_token_types(ValueId x) {
  const std::string name = "token_types.weight";
  if (!tensors_.has(name)) return x;
  const auto table = add_weight(tensors_.take(name, Use::table, width_, tensors_.rows_of(name, Settings::most_width)));
  return add(x, apply(graph::Embed{table, graph::Embed::By::text}, {}, width_));
}

ValueId Network::rope_angles() {
  graph::RopeAngles angles = read_rope(settings_, attention_.key_size, graph_.trained_context);
  const int pairs = static_cast<int>(angles.frequencies.size());
  if (tensors_.has("rope_freqs.weight")) {
    angles.divisors = take_vector("rope_freqs.weight", pairs);
  } else if (tensors_.has("rope_factors_long.weight")) {
    angles.divisors = take_vector("rope_factors_short.weight", pairs);
    angles.long_divisors = take_vector("rope_factors_long.weight", pairs);
  }
  return apply(std::move(angles), {}, 2 * pairs);
}

ValueId Network::add(ValueId x, ValueId y) {
  if (graph_[y].rows == graph::Rows::outputs) x = select_outputs(x);
  return apply(graph::Add{}, {x, y}, width_of(x));
}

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
  graph::Norm operation{.scale = take_vector(tensor_name(name), size), .centred = centred};
  if (tensors_.has(tensor_name(name, ".bias"))) operation.bias = take_vector(tensor_name(name, ".bias"), size);
  operation.epsilon = settings_.positive(centred ? "attention.layer_norm_epsilon" : "attention.layer_norm_rms_epsilon");
  return apply(operation, {x}, width_of(x));
}

ValueId Network::rms_norm(ValueId x, std::string_view name) { return norm(x, name, width_of(x), false); }

ValueId Network::layer_norm(ValueId x, std::string_view name) { return norm(x, name, width_of(x), true); }

Heads Network::project_heads(ValueId x) {
  const int queries = attention_.heads * attention_.key_size;
  const int keys = attention_.kv_heads * attention_.key_size;
  const int values = attention_.kv_heads * attention_.value_size;
  graph::Matmul matmul;
  if (tensors_.has(tensor_name("attn_qkv"))) {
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

ValueId Network::attend(Heads heads) {
  ValueId x = apply(attention_, {heads.queries, heads.keys, heads.values}, attention_.heads * attention_.value_size);
  // After the last attention no token looks at another, so only those whose logits are asked for go on.
  if (layer_ == graph_.layers - 1) x = select_outputs(x);
  return project(x, "attn_output", width_);
}

ValueId Network::gated_feed_forward(ValueId x) {
  const int hidden = settings_.count("feed_forward_length", Settings::most_width);
  const bool fused =
      !tensors_.has(tensor_name("ffn_gate")) && tensors_.rows_of(tensor_name("ffn_up"), 2 * hidden) > hidden;
  const std::vector<graph::Linear> linears =
      fused ? take_fused("ffn_up", width_, {hidden, hidden})
            : std::vector{take_linear("ffn_gate", width_, hidden), take_linear("ffn_up", width_, hidden)};
  return project(apply(graph::GatedMatmul{.gate = linears[0], .up = linears[1]}, {x}, hidden), "ffn_down", width_);
}

ValueId Network::gelu_feed_forward(ValueId x) {
  const int hidden = settings_.count("feed_forward_length", Settings::most_width);
  const graph::GatedMatmul up{.up = take_linear("ffn_up", width_, hidden), .activation = graph::Activation::gelu};
  return project(apply(up, {x}, hidden), "ffn_down", width_);
}

ValueId Network::mixture_of_experts(ValueId x) {
  const int experts = settings_.count("expert_count", Settings::most_experts);
  const int used = settings_.count("expert_used_count", std::min(experts, Settings::most_experts_used));
  int hidden = settings_.count("expert_feed_forward_length", Settings::most_width, 0);
  if (hidden == 0) hidden = settings_.count("feed_forward_length", Settings::most_width);

  const std::vector<ValueId> routed = add_node(graph::Route{}, {project(x, "ffn_gate_inp", experts)}, {used, used});
  start_stage(graph::StageKind::experts);
  const graph::ExpertGatedMatmul up{take_experts("ffn_gate", width_, hidden), take_experts("ffn_up", width_, hidden)};
  x = apply(up, {x, routed[0]}, used * hidden);
  x = apply(graph::ExpertMatmul{take_experts("ffn_down", hidden, width_)}, {x, routed[0]}, used * width_);
  return apply(graph::MixExperts{}, {x, routed[1]}, width_);
}

ValueId Network::classify(ValueId x) {
  if (tensors_.has("cls.weight")) {
    const graph::GatedMatmul pooler{.up = take_linear("cls", width_, width_), .activation = graph::Activation::tanh};
    x = apply(pooler, {x}, width_);
  }
  return project(x, "cls.output", tensors_.rows_of("cls.output.weight", Settings::most_width));
}

graph::Graph Network::finish(ValueId x) {
  graph_.pooled = x = select_outputs(x);
  const bool has_head = tensors_.has("output.weight");
  if (graph_.purpose == graph::Purpose::answers) {
    const graph::Linear head =
        has_head ? take_linear("output", width_, graph_.vocabulary) : graph::Linear{token_table_};
    graph_.logits = apply(graph::Matmul{{head}}, {x}, graph_.vocabulary);
    if (!has_head) graph_.stages.back().weights.push_back(token_table_);
  } else {
    graph_.logits = graph_.pooled = graph_.purpose == graph::Purpose::scores ? classify(x) : x;
    // A model that was made from a chat model may still have its head, which is never read.
    if (has_head) tensors_.take("output.weight", Use::matrix, width_, graph_.vocabulary);
  }
  tensors_.check_all_taken(graph_.family);
  return std::move(graph_);
}

}  // namespace snug::models
