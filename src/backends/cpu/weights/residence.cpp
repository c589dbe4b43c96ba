#include "backends/cpu/weights/residence.h"

#include <algorithm>
#include <cstdint>
#include <utility>

namespace snug::cpu {
namespace {

// Multiples of the golden ratio: those under any threshold are as evenly spaced as can be.
std::uint32_t scattered(int slice) { return static_cast<std::uint32_t>(slice) * 0x9e3779b9U; }

}  // namespace

Residence::Residence(const Slices& slices, memory::Ledger& ledger)
    : slices_(&slices),
      ledger_(&ledger),
      needs_(slices.sheets().size(), Need::nothing),
      frame_of_(static_cast<std::size_t>(slices.count()), -1),
      experts_(slices.count()) {
  order_.reserve(frame_of_.size());
  frames_.reserve(frame_of_.size());
}

void Residence::set_needs(std::vector<Need> needs) {
  const auto changes = [&](const Frame& frame) {
    return need(frame.slice) != needs[(*slices_)[frame.slice].sheet - slices_->sheets().data()];
  };
  keep_frames(static_cast<std::size_t>(std::ranges::find_if(frames_, changes) - frames_.begin()));
  needs_ = std::move(needs);

  order_.clear();
  wanted_bytes_ = 0;
  for (const Need tier : {Need::every_row, Need::some_experts, Need::some_rows}) {
    const auto first = std::ssize(order_);
    for (const Sheet& sheet : slices_->sheets()) {
      if (need(sheet) != tier) continue;
      for (int slice = sheet.first_slice; slice < sheet.end_slice(); ++slice) order_.push_back(slice);
      wanted_bytes_ += slices_->bytes(sheet);
    }
    std::ranges::sort(order_.begin() + first, order_.end(), {}, scattered);
  }

  // If not all will fit, newcomers that every pass reads whole must come to lie under what is worth less.
  const auto worth_less = [&](const Frame& frame) { return need(frame.slice) != Need::every_row; };
  const auto missing = std::ranges::find_if(order_, [&](int slice) { return frame_of_[slice] < 0; });
  if (missing_bytes() > ledger_->unused() && need(*missing) == Need::every_row) {
    keep_frames(static_cast<std::size_t>(std::ranges::find_if(frames_, worth_less) - frames_.begin()));
  }
}

Bytes Residence::next_bytes() const {
  const auto next = std::ranges::find_if(order_, [&](int slice) { return frame_of_[slice] < 0; });
  return next == order_.end() ? 0 : bytes(*next);
}

void Residence::grow(Bytes most, std::vector<int>& added) {
  added.clear();
  Bytes size = 0;
  for (const int slice : order_) {
    if (frame_of_[slice] >= 0) continue;
    if (size + bytes(slice) > most) break;
    size += bytes(slice);
    added.push_back(slice);
  }
  if (added.empty()) return;

  std::byte* panels = segments_.emplace_back(ledger_->allocate(memory::Tag::weights, size)).data();
  resident_bytes_ += size;
  for (const int slice : added) {
    frame_of_[slice] = static_cast<int>(frames_.size());
    frames_.push_back({panels, slice});
    panels += bytes(slice);
    if (need(slice) == Need::some_experts) experts_.add_place(bytes(slice), slice);
  }
}

void Residence::shrink(Bytes least) {
  std::size_t count = frames_.size();
  for (Bytes freed = 0; count > 0 && freed < least;) freed += bytes(frames_[--count].slice);
  keep_frames(count);
}

void Residence::keep_frames(std::size_t count) {
  Bytes cut = 0;  // from the last segment
  for (; frames_.size() > count; frames_.pop_back()) {
    const int slice = frames_.back().slice;
    if (need(slice) == Need::some_experts) experts_.remove_place(bytes(slice));
    frame_of_[slice] = -1;
    resident_bytes_ -= bytes(slice);
    cut += bytes(slice);
    if (cut < segments_.back().bytes().size()) continue;
    segments_.pop_back();
    cut = 0;
  }
  if (cut > 0) segments_.back().truncate(segments_.back().bytes().size() - cut);
}

bool Residence::admit(int slice) {
  const std::optional<int> victim = experts_.admit(bytes(slice), slice);
  if (!victim) return false;
  frame_of_[slice] = std::exchange(frame_of_[*victim], -1);
  frames_[frame_of_[slice]].slice = slice;
  return true;
}

}  // namespace snug::cpu
