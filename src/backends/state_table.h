// Which slot holds which recurrent state. A slot holds one, of every layer.
//
// A state cannot be rolled back, so a sequence can go on only from where it stands or from a checkpoint. Nothing is
// ever copied: a checkpoint is a slot that one step writes and later ones only read.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <vector>

#include "graph/batch.h"

namespace snug::backends {

inline constexpr int no_slot = -1;

// Takes a state through some rows of a batch. A pass's steps must be taken in order.
struct StateStep {
  int first_row = 0;
  int rows = 0;
  int from = no_slot;  // none at a sequence's start, where the state is zeros
  int to = 0;

  bool operator==(const StateStep&) const = default;
};

// One for each sequence, a checkpoint for each and one more, and one to fall back on when a draft is wrong.
constexpr int state_slots(int sequences) { return 2 * sequences + 2; }

class StateTable {
 public:
  // Gives a slot its memory, if it has none yet, and returns whether there was room.
  using Provide = std::function<bool(int slot)>;

  explicit StateTable(int sequences);

  int slots() const { return state_slots(static_cast<int>(sequences_.size())); }
  bool in_use(int slot) const;
  int own_slot(int sequence) const { return sequences_[sequence].own; }
  int position(int sequence) const { return sequences_[sequence].now.position; }

  // The last position, up to this one, from which the sequence can go on.
  int resumable(int sequence, int position) const;
  int last_checkpoint(int sequence, int position) const { return checkpoint_before(sequence, position).position; }

  // To `resumable(sequence, position)`. At 0 it gives up its own slot too, until `open`.
  void roll_back(int sequence, int position);
  void open(int sequence) { sequences_[sequence].open = true; }

  // Takes the donor's checkpoints up to this position in place of its own, and stands at the last.
  void share(int sequence, int donor, int position);

  // ---- A pass: `settle` each sequence, then say what is to be kept on the way, then `plan`

  void settle(int sequence);

  // Asks for a checkpoint. One at a fork, where sequences part, outlasts the later ones of the same sequence.
  void want_checkpoint(int sequence, int position, bool fork, const Provide& provide);

  // Lets one sequence fall back to this position until the next pass. Returns whether it can.
  bool want_fallback(int sequence, int position, const Provide& provide);

  void plan(std::span<const graph::Run> runs);
  std::span<const StateStep> steps() const { return steps_; }

 private:
  struct Mark {
    int position = 0;
    int slot = no_slot;
  };

  struct Sequence {
    int own = 0;
    bool open = false;
    Mark now;
    std::vector<Mark> checkpoints;  // by position; those past `now` are to be written by the coming pass
  };

  struct Checkpoint {
    bool fork = false;
    std::uint64_t last_use = 0;
  };

  int first_checkpoint_slot() const { return static_cast<int>(sequences_.size()) + 1; }
  Checkpoint& checkpoint(int slot) { return checkpoints_[slot - first_checkpoint_slot()]; }
  Mark checkpoint_before(int sequence, int position) const;
  int least_missed(int sequence) const;
  void stand_at(int sequence, Mark mark);

  std::vector<Sequence> sequences_;
  std::vector<Checkpoint> checkpoints_;
  Mark fallback_;  // its slot stays, and changes places with a sequence's own when that falls back
  bool fallback_held_ = false;
  int falls_back_ = -1;  // a sequence
  std::vector<StateStep> steps_;
  std::uint64_t clock_ = 0;
};

}  // namespace snug::backends
