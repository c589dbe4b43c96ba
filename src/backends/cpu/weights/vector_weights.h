// A model's norms and biases, as floats. They are small, and always in memory.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "graph/graph.h"
#include "memory/ledger.h"
#include "os/file.h"

namespace snug::cpu {

class VectorWeights {
 public:
  static Bytes size(const graph::Graph& model);

  VectorWeights(const graph::Graph& model, std::span<const os::InputFile> files, memory::Ledger& ledger);

  // Empty without one.
  std::span<const float> operator[](std::optional<graph::WeightId> id) const {
    return id ? vectors_[static_cast<std::size_t>(*id)] : std::span<float>();
  }

 private:
  memory::Buffer buffer_;
  std::vector<std::span<float>> vectors_;
};

// Of a weight's only expert. Thread-safe, and allocates nothing.
void read_row_from_file(std::span<const os::InputFile> files, const graph::Weight& weight, int row,
                        std::span<float> numbers);

}  // namespace snug::cpu
