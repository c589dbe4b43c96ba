// The words in which a family's forward pass is written. Each call adds nodes to the graph.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "models/builder.h"
#include "models/rope.h"

namespace snug::models {

using graph::RopePairs;

struct Heads {
  ValueId queries;
  ValueId keys;
  ValueId values;
};

// An encoder's tokens see those after them too, and it does not answer.
enum class Kind { decoder, encoder };

// The words that most families share. Blocks that few have are functions of a Network, in files of their own.
// A bias is used wherever the file has one.
class Network : public Builder {
 public:
  Network(const gguf::Header& header, std::string_view family, Kind kind);

  int width() const { return width_; }
  bool has_experts() const;  // in this layer

  ValueId embed_tokens();
  ValueId embed_positions();
  ValueId add_token_types(ValueId x);  // if the file has any

  Rotation rotation(float base = 10000);          // the file's, with this base if it names none
  ValueId rope_angles(const Rotation& rotation);  // only before the first layer
  ValueId rope_angles() { return rope_angles(rotation()); }

  ValueId add(ValueId x, ValueId y);
  ValueId scale(ValueId x, float factor, float cap = 0);
  ValueId gate(ValueId x, ValueId gates, graph::Activation activation);
  ValueId pick(std::vector<ValueId> inputs, int heads, std::vector<graph::Pick::Piece> pieces);
  ValueId project(ValueId x, std::string_view name, int rows);
  ValueId norm(ValueId x, std::string_view name, int size, bool centred);  // over each run of `size` numbers
  void assume_epsilon(float epsilon) { usual_epsilon_ = epsilon; }         // if the file has none
  ValueId rms_norm(ValueId x, std::string_view name);
  ValueId layer_norm(ValueId x, std::string_view name);

  // The file's heads. Change it for all layers, or give `attend` a copy with a layer's window or sinks.
  graph::Attention& attention() { return attention_; }
  Heads project_heads(ValueId x, int query_size);  // from attn_qkv, or from attn_q, attn_k and attn_v
  Heads project_heads(ValueId x) { return project_heads(x, attention_.key_size); }
  Heads rms_norm_heads(Heads heads);
  Heads rope(Heads heads, ValueId angles, RopePairs pairs);
  ValueId weigh_values(Heads heads, const graph::Attention& attention);
  ValueId attend(Heads heads, const graph::Attention& attention);  // and projects the result with attn_output
  ValueId attend(Heads heads) { return attend(heads, attention_); }
  ValueId attend_within(Heads heads, int window);  // 0 for none

  // With ffn_gate, or with the gate as the first half of ffn_up.
  ValueId gated_feed_forward(ValueId x, graph::Activation activation = graph::Activation::silu);
  ValueId gelu_feed_forward(ValueId x);

  // With the shared expert, if the file has one.
  ValueId mixture_of_experts(ValueId x, const graph::Route& route = {},
                             graph::Activation activation = graph::Activation::silu);
  graph::Route read_route();  // this layer's, in a family whose files describe it

  void scale_logits(float factor, float cap = 0) { logit_scale_ = {factor, cap}; }
  graph::Graph finish(ValueId x);  // with the head that the model's purpose calls for

 private:
  void read_purpose(Kind kind);
  void count_layers();
  ValueId classify(ValueId x);

  int width_ = 0;
  int experts_ = 0;
  graph::Attention attention_;
  graph::WeightId token_table_{};
  graph::Scale logit_scale_;
  std::optional<float> usual_epsilon_;
};

}  // namespace snug::models
