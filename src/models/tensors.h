// Takes a file's tensors as a graph's weights, and holds each to the shape that the settings imply.
#pragma once

#include <string>
#include <vector>

#include "gguf/reader.h"
#include "graph/graph.h"

namespace snug::models {

class Tensors {
 public:
  explicit Tensors(const gguf::Header& header) : header_(&header), taken_(header.tensors.size()) {}

  bool has(const std::string& name) const { return header_->find(name) != nullptr; }

  // Of a tensor that must be there.
  int rows_of(const std::string& name, int most) const;
  int columns_of(const std::string& name, int most) const;

  graph::Weight take(const std::string& name, graph::Use use, int columns, int rows, int experts = 1);

  // For those that are no part of this pass, such as an image encoder's.
  void pass_over(std::string_view prefix);

  // A tensor that the forward pass leaves out would make it silently wrong.
  void check_all_taken(std::string_view family) const;

 private:
  const gguf::Tensor& find(const std::string& name) const;

  const gguf::Header* header_;
  std::vector<bool> taken_;
};

// Some of the rows of a matrix, or of the numbers of a vector, where a file fuses several weights into one tensor.
graph::Weight slice(const graph::Weight& whole, int first, int count);

}  // namespace snug::models
