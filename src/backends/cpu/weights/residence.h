// Which slices are in memory, and where.
//
// Their frames form a stack, with the slices most worth keeping at the bottom. So any number of bytes can be given up
// at once from the top, and what stays is spread evenly over a pass.
#pragma once

#include <span>
#include <vector>

#include "backends/cpu/weights/expert_cache.h"
#include "backends/cpu/weights/slices.h"
#include "memory/ledger.h"

namespace snug::cpu {

// What a pass does with a sheet on the host, from what is most worth keeping to what is not at all.
enum class Need { every_row, some_experts, some_rows, nothing };

// Not thread-safe.
class Residence {
 public:
  static constexpr Bytes bytes_per_slice = 48;  // of bookkeeping

  Residence(const Slices& slices, memory::Ledger& ledger);

  // One for each sheet.
  void set_needs(std::vector<Need> needs);
  Need need(const Sheet& sheet) const { return needs_[&sheet - slices_->sheets().data()]; }

  std::byte* panels(int slice) const { return frame_of_[slice] < 0 ? nullptr : frames_[frame_of_[slice]].panels; }

  Bytes resident_bytes() const { return resident_bytes_; }
  Bytes missing_bytes() const { return wanted_bytes_ - resident_bytes_; }
  Bytes next_bytes() const;  // of the slice that would come in next

  // Makes frames of at most this many bytes in all, and lists their slices, whose panels the caller must then write.
  void grow(Bytes most, std::vector<int>& added);

  // Gives up this many bytes, or all. Allocates nothing.
  void shrink(Bytes least);

  ExpertCache& experts() { return experts_; }

  // Gives an expert's slice the frame of one that is used less, if there is any. The caller must then write its panels.
  bool admit(int slice);

 private:
  struct Frame {
    std::byte* panels;
    int slice;
  };

  Need need(int slice) const { return need(*(*slices_)[slice].sheet); }
  Bytes bytes(int slice) const { return slices_->bytes((*slices_)[slice]); }
  void keep_frames(std::size_t count);

  const Slices* slices_;
  memory::Ledger* ledger_;
  std::vector<Need> needs_;
  std::vector<int> order_;  // in which they come in
  std::vector<int> frame_of_;
  std::vector<Frame> frames_;
  std::vector<memory::Buffer> segments_;  // runs of frames
  ExpertCache experts_;
  Bytes resident_bytes_ = 0;
  Bytes wanted_bytes_ = 0;
};

}  // namespace snug::cpu
