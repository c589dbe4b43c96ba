// Keeps a ring filled with the slices that are needed next.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/weights/slices.h"
#include "memory/ring.h"

namespace snug::cpu {

class SliceReader {
 public:
  SliceReader(const graph::Graph& model, std::span<const os::InputFile> files, const Slices& slices, int slots,
              memory::Ledger& ledger);

  int slots() const { return ring_.slots(); }

  // Starts reading those that the ring lacks, in order, and lets go of all others.
  void follow(std::span<const int> slices);

  // The slice's matrix and its gate. Nothing until it has been read.
  std::optional<memory::Ring::Data> arrived(int slice);

  void wait() { ring_.wait(); }

 private:
  memory::FilePiece piece(const Slice& slice, std::optional<graph::WeightId> id) const;

  const graph::Graph* model_;
  std::span<const os::InputFile> files_;
  const Slices* slices_;
  memory::Ring ring_;
  std::vector<int> slice_in_;  // by slot, or -1
};

}  // namespace snug::cpu
