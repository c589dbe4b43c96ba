// Moves a checkpoint's tensors into a recipe, one by one, under their GGUF names.
#pragma once

#include "store/convert/recipe.h"

namespace snug::store::convert {

class Matcher {
 public:
  Matcher(const Checkpoint& checkpoint, Recipe& recipe) : unused_(checkpoint.tensors), recipe_(recipe) {}

  // Until the next call, names are within this layer.
  void enter_layer(std::string_view source_layers, std::uint32_t layer);

  // Takes SOURCE.weight as TARGET.weight.
  void weight(const std::string& source, const std::string& target, const Shape& shape, Reordering reordering = {});

  // Takes the weight, and the bias if there is one.
  void module(const std::string& source, const std::string& target, const Shape& shape, Reordering reordering = {});

  // Takes GROUP.N.MATRIX.weight of every expert N as one tensor.
  void experts(const std::string& group, const std::string& matrix, const std::string& target, const Shape& shape);

  // Takes the embedding, and the output matrix unless the two are tied.
  void embeddings(const std::string& source, const Shape& shape);

  // Takes SOURCE.weight without its first rows.
  void rows_from(std::uint64_t first, const std::string& source, const std::string& target, const Shape& shape);

  bool has(const std::string& source) const { return unused_.contains(source + ".weight"); }

  // Leaves out the tensors whose names start so.
  void ignore(std::string_view prefix);

  // Throws if a tensor is left.
  void finish() const;

 private:
  SourceTensor take(const std::string& name, const Shape& shape);

  std::map<std::string, SourceTensor> unused_;
  Recipe& recipe_;
  std::string source_prefix_;
  std::string target_prefix_;
};

}  // namespace snug::store::convert
