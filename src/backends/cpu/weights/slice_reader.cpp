#include "backends/cpu/weights/slice_reader.h"

#include <algorithm>

namespace snug::cpu {

SliceReader::SliceReader(const graph::Graph& model, std::span<const os::InputFile> files, const Slices& slices,
                         int slots, memory::Ledger& ledger)
    : model_(&model),
      files_(files),
      slices_(&slices),
      ring_(ledger, slots, slices.slot_bytes()),
      slice_in_(static_cast<std::size_t>(slots), -1) {}

memory::FilePiece SliceReader::piece(const Slice& slice, std::optional<graph::WeightId> id) const {
  if (!id) return {};
  const graph::Weight& weight = (*model_)[*id];
  const graph::Location start = weight.experts[slice.expert];
  return {&files_[start.part], start.offset + weight.row_bytes() * slice.first_row, weight.row_bytes() * slice.rows};
}

void SliceReader::follow(std::span<const int> slices) {
  for (int slot = 0; slot < slots(); ++slot) {
    if (slice_in_[slot] < 0 || std::ranges::find(slices, slice_in_[slot]) != slices.end()) continue;
    ring_.release(slot);
    slice_in_[slot] = -1;
  }
  for (const int index : slices) {
    if (std::ranges::find(slice_in_, index) != slice_in_.end()) continue;
    const Slice slice = (*slices_)[index];
    const std::optional<int> slot = ring_.start({piece(slice, slice.sheet->matrix), piece(slice, slice.sheet->gate)});
    if (!slot) return;
    slice_in_[*slot] = index;
  }
}

std::optional<memory::Ring::Data> SliceReader::arrived(int slice) {
  const auto slot = std::ranges::find(slice_in_, slice);
  return slot == slice_in_.end() ? std::nullopt : ring_.arrived(static_cast<int>(slot - slice_in_.begin()));
}

}  // namespace snug::cpu
