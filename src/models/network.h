// The words in which a family's forward pass is written. Each call adds nodes to the graph.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "gguf/reader.h"
#include "graph/graph.h"
#include "models/settings.h"
#include "models/tensors.h"

namespace snug::models {

using graph::RopePairs;
using graph::ValueId;

struct Heads {
  ValueId queries;
  ValueId keys;
  ValueId values;
};

// An encoder's tokens see those after them too, and it does not answer.
enum class Kind { decoder, encoder };

// Inside the loop over `next_layer`, tensors are named without "blk.N."; they are always named without ".weight".
// A bias is used wherever the file has one.
class Network {
 public:
  Network(const gguf::Header& header, std::string_view family, Kind kind);

  bool next_layer();
  bool has_experts() const { return experts_ > 0; }

  ValueId embed_tokens();
  ValueId embed_positions();
  ValueId add_token_types(ValueId x);  // if the file has any
  ValueId rope_angles();

  ValueId add(ValueId x, ValueId y);
  ValueId scale(ValueId x, float factor, float cap = 0);
  ValueId gate(ValueId x, ValueId gates, graph::Activation activation);
  ValueId pick(std::vector<ValueId> inputs, int heads, std::vector<graph::Pick::Piece> pieces);
  ValueId rms_norm(ValueId x, std::string_view name);
  ValueId layer_norm(ValueId x, std::string_view name);

  Heads project_heads(ValueId x);  // from attn_qkv, or from attn_q, attn_k and attn_v
  Heads rms_norm_heads(Heads heads);
  Heads rope(Heads heads, ValueId angles, RopePairs pairs);
  ValueId attend(Heads heads);  // and projects the result with attn_output

  ValueId gated_feed_forward(ValueId x);  // with ffn_gate, or with the gate as the first half of ffn_up
  ValueId gelu_feed_forward(ValueId x);
  ValueId mixture_of_experts(ValueId x);

  graph::Graph finish(ValueId x);  // with the head that the model's purpose calls for

 private:
  void read_purpose(Kind kind);
  void start_stage(graph::StageKind kind);
  std::string tensor_name(std::string_view name, std::string_view suffix = ".weight") const;
  graph::WeightId add_weight(graph::Weight weight);
  graph::WeightId take_vector(const std::string& tensor, int size);
  graph::WeightId take_experts(const std::string& name, int columns, int rows);
  std::vector<graph::Linear> take_fused(std::string_view name, int columns, std::initializer_list<int> part_rows);
  graph::Linear take_linear(std::string_view name, int columns, int rows);

  std::vector<ValueId> add_node(graph::Operation operation, std::vector<ValueId> inputs,
                                const std::vector<int>& widths);
  ValueId apply(graph::Operation operation, std::vector<ValueId> inputs, int width);
  ValueId project(ValueId x, std::string_view name, int rows);
  ValueId norm(ValueId x, std::string_view name, int size, bool centred);
  ValueId select_outputs(ValueId x);
  ValueId classify(ValueId x);
  int width_of(ValueId x) const { return graph_[x].width; }

  Settings settings_;
  Tensors tensors_;
  graph::Graph graph_;
  int layer_ = -1;
  int width_ = 0;
  int experts_ = 0;
  graph::Attention attention_;
  graph::WeightId token_table_{};
};

}  // namespace snug::models
