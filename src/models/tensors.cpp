#include "models/tensors.h"

#include <algorithm>

#include "base/error.h"
#include "gguf/quote.h"

namespace snug::models {
namespace {

using Shape = std::array<std::uint64_t, 4>;

std::string describe(const Shape& shape) {
  std::size_t dimensions = shape.size();
  while (dimensions > 1 && shape.at(dimensions - 1) == 1) --dimensions;
  std::string text = std::to_string(shape[0]);
  for (std::size_t i = 1; i < dimensions; ++i) text += " x " + std::to_string(shape.at(i));
  return text;
}

}  // namespace

const gguf::Tensor& Tensors::find(const std::string& name) const {
  const gguf::Tensor* tensor = header_->find(name);
  if (tensor == nullptr) fail("the model's file lacks the tensor {}", name);
  return *tensor;
}

int Tensors::rows_of(const std::string& name, int most) const {
  const std::uint64_t rows = find(name).shape[1];
  if (rows > static_cast<std::uint64_t>(most)) fail("the tensor {} has {} rows, and the limit is {}", name, rows, most);
  return static_cast<int>(rows);
}

int Tensors::columns_of(const std::string& name, int most) const {
  const std::uint64_t columns = find(name).shape[0];
  if (columns > static_cast<std::uint64_t>(most)) {
    fail("the tensor {} has {} columns, and the limit is {}", name, columns, most);
  }
  return static_cast<int>(columns);
}

graph::Weight Tensors::take(const std::string& name, graph::Use use, int columns, int rows, int experts) {
  const gguf::Tensor& tensor = find(name);
  const Shape expected = {static_cast<std::uint64_t>(columns), static_cast<std::uint64_t>(rows),
                          static_cast<std::uint64_t>(experts), 1};
  if (tensor.shape != expected) {
    fail("the tensor {} is {}, but the model's settings call for {}", name, describe(tensor.shape), describe(expected));
  }
  if (use == graph::Use::vector && gguf::info(tensor.type).block_weights != 1) {
    fail("the tensor {} is {}, but a norm or a bias must be F32, F16 or BF16", name, gguf::info(tensor.type).name);
  }
  taken_[static_cast<std::size_t>(&tensor - header_->tensors.data())] = true;
  graph::Weight weight{.name = name, .type = tensor.type, .use = use, .columns = columns, .rows = rows};
  for (int expert = 0; expert < experts; ++expert) {
    weight.experts.push_back({tensor.part, tensor.offset + tensor.size / experts * expert});
  }
  return weight;
}

void Tensors::pass_over(std::string_view prefix) {
  for (std::size_t i = 0; i < taken_.size(); ++i) {
    if (header_->tensors[i].name.starts_with(prefix)) taken_[i] = true;
  }
}

void Tensors::check_all_taken(std::string_view family) const {
  const auto left = std::find(taken_.begin(), taken_.end(), false);
  if (left == taken_.end()) return;
  fail("the model's file has the tensor {}, which a {} model has no use for",
       gguf::quote(header_->tensors[static_cast<std::size_t>(left - taken_.begin())].name), family);
}

graph::Weight slice(const graph::Weight& whole, int first, int count) {
  graph::Weight part = whole;
  const bool vector = whole.use == graph::Use::vector;
  (vector ? part.columns : part.rows) = count;
  for (graph::Location& start : part.experts)
    start.offset += vector ? gguf::byte_size(whole.type, first) : whole.row_bytes() * first;
  return part;
}

}  // namespace snug::models
