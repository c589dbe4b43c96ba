// A model's weights in one buffer: matrices repacked or as in the file, and vectors as floats.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/matrix.h"
#include "base/progress.h"
#include "graph/graph.h"
#include "os/file.h"

namespace snug::cpu {

// Where each weight lies. Until `load`, it serves for sizes only.
class Weights {
 public:
  Weights(const graph::Graph& model, Layout layout);

  Bytes size() const { return size_; }
  Bytes load_buffer_bytes() const { return piece_buffer_bytes_ * load_threads; }

  // Reads in pieces through `buffer`, straight into `memory`: there is never a second copy, not even in the page cache.
  void load(std::span<const os::InputFile> files, std::byte* memory, std::byte* buffer, const Progress& progress);

  Matrix matrix(graph::WeightId id) const;
  std::span<const float> vector(std::optional<graph::WeightId> id) const;  // empty without one

 private:
  // Enough reads in flight to keep a disk busy while other threads repack.
  static constexpr int load_threads = 4;

  struct Piece;

  std::vector<Piece> pieces() const;
  void place(const Piece& piece, const std::byte* rows) const;

  const graph::Graph* model_;
  Layout layout_;
  std::vector<Bytes> offsets_;
  Bytes size_ = 0;
  Bytes piece_buffer_bytes_ = 0;
  std::byte* memory_ = nullptr;
};

}  // namespace snug::cpu
