// How a model's matrices are cut into slices: the pieces in which they are read, kept in memory or given up.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/matrix.h"
#include "graph/graph.h"

namespace snug::cpu {

// A matrix, and the gate that is multiplied along with it. A slice holds the same rows of both, of one expert.
struct Sheet {
  graph::WeightId matrix{};
  std::optional<graph::WeightId> gate;
  std::optional<graph::WeightId> bias;
  std::optional<graph::WeightId> gate_bias;
  int rows = 0;
  int experts = 1;
  int slice_rows = 0;  // whole panels; an expert's last slice may have fewer
  int first_slice = 0;

  int slices_per_expert() const { return divide_up(rows, slice_rows); }
  int slice_at(int expert, int row) const { return first_slice + expert * slices_per_expert() + row / slice_rows; }
  int end_slice() const { return slice_at(experts, 0); }
};

struct Slice {
  const Sheet* sheet = nullptr;
  int expert = 0;
  int first_row = 0;
  int rows = 0;

  int index() const { return sheet->slice_at(expert, first_row); }
};

// A slice that is at hand, to be multiplied with those of its wave.
struct Operand {
  Slice slice;
  Matrix matrix;
  Matrix gate;
};

inline constexpr int most_wave_operands = 128;

// Slices are numbered in the order in which a pass uses them.
class Slices {
 public:
  explicit Slices(const graph::Graph& model);

  int count() const { return sheets_.back().end_slice(); }
  Slice operator[](int index) const;

  std::span<const Sheet> sheets() const { return sheets_; }
  std::span<const Sheet> of_node(std::size_t node) const;  // what it multiplies, or looks rows up in
  const Sheet& of_weight(graph::WeightId id) const { return sheets_[sheet_of_weight_[static_cast<std::size_t>(id)]]; }

  // The slice's rows of one of its sheet's two matrices, without their data.
  Matrix part(const Slice& slice, graph::WeightId id, Layout layout) const;

  // In memory, where the gate's panels follow the matrix's.
  Bytes gate_offset(const Slice& slice) const;
  Bytes bytes(const Slice& slice) const;
  Bytes bytes(const Sheet& sheet) const;

  // What a read of any one slice needs.
  Bytes slot_bytes() const { return slot_bytes_; }

 private:
  struct Range {
    std::size_t first = 0;
    std::size_t count = 0;
  };

  std::size_t add(Sheet sheet);

  const graph::Graph* model_;
  std::vector<Sheet> sheets_;
  std::vector<Range> of_node_;
  std::vector<std::size_t> sheet_of_weight_;
  Bytes slot_bytes_ = 0;
};

}  // namespace snug::cpu
