// Takes a file's tensors as weights, and adds nodes to a graph. Every block of a forward pass is written on this.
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

using graph::ValueId;

// Inside the loop over `next_layer`, tensors are named without "blk.N."; they are named without ".weight" unless a
// suffix can be given. A weight belongs to the stage in which it is taken.
class Builder {
 public:
  Builder(const gguf::Header& header, std::string_view family);

  const Settings& settings() const { return settings_; }
  Tensors& tensors() { return tensors_; }
  graph::Graph& graph() { return graph_; }

  bool next_layer();
  int layer() const { return layer_; }
  void start_stage(graph::StageKind kind);

  std::string tensor_name(std::string_view name, std::string_view suffix = ".weight") const;
  bool has(std::string_view name, std::string_view suffix = ".weight") const;
  // Where converters disagree: `other` if the file has that tensor, and else `name`.
  std::string_view either(std::string_view name, std::string_view other) const { return has(other) ? other : name; }

  graph::WeightId add_weight(graph::Weight weight);
  graph::WeightId take_vector(std::string_view name, int size, std::string_view suffix = ".weight");
  graph::Linear take_linear(std::string_view name, int columns, int rows);  // with its bias, if the file has one
  std::vector<graph::Linear> take_fused(std::string_view name, int columns, std::initializer_list<int> part_rows);

  // If one input has only the outputs' rows, the others are cut down to them.
  std::vector<ValueId> add_node(graph::Operation operation, std::vector<ValueId> inputs,
                                const std::vector<int>& widths);
  ValueId apply(graph::Operation operation, std::vector<ValueId> inputs, int width);
  ValueId select_outputs(ValueId x);
  int width_of(ValueId x) const { return graph_[x].width; }

 private:
  std::vector<ValueId> append(graph::Node node, const std::vector<int>& widths, graph::Rows rows);

  Settings settings_;
  Tensors tensors_;
  graph::Graph graph_;
  int layer_ = -1;
};

}  // namespace snug::models
