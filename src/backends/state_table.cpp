#include "backends/state_table.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "base/error.h"

namespace snug::backends {

StateTable::StateTable(int sequences)
    : sequences_(static_cast<std::size_t>(sequences)), checkpoints_(sequences_.size() + 1), fallback_{0, sequences} {
  for (int index = 0; index < sequences; ++index) {
    sequences_[index].own = index;
    sequences_[index].checkpoints.reserve(checkpoints_.size());
  }
  steps_.reserve(static_cast<std::size_t>(slots()));
}

bool StateTable::in_use(int slot) const {
  if (slot == fallback_.slot) return fallback_held_;
  return std::ranges::any_of(sequences_, [&](const Sequence& each) {
    return (each.open && each.own == slot) || each.now.slot == slot ||
           std::ranges::count(each.checkpoints, slot, &Mark::slot) > 0;
  });
}

StateTable::Mark StateTable::checkpoint_before(int sequence, int position) const {
  const Sequence& own = sequences_[sequence];
  const auto after =
      std::ranges::upper_bound(own.checkpoints, std::min(position, own.now.position), {}, &Mark::position);
  return after == own.checkpoints.begin() ? Mark{} : *std::prev(after);
}

int StateTable::resumable(int sequence, int position) const {
  const int now = sequences_[sequence].now.position;
  if (position >= now) return now;
  if (sequence == falls_back_ && position >= fallback_.position) return fallback_.position;
  return last_checkpoint(sequence, position);
}

void StateTable::stand_at(int sequence, Mark mark) {
  Sequence& own = sequences_[sequence];
  if (mark.slot >= first_checkpoint_slot() && mark.slot != own.now.slot) checkpoint(mark.slot).last_use = ++clock_;
  own.now = mark;
  std::erase_if(own.checkpoints, [&](Mark each) { return each.position > mark.position; });
  if (sequence == falls_back_) falls_back_ = -1;
}

void StateTable::roll_back(int sequence, int position) {
  Sequence& own = sequences_[sequence];
  if (position == 0) {
    own.open = false;
    stand_at(sequence, {});
    fallback_held_ &= std::ranges::any_of(sequences_, &Sequence::open);
  } else if (position >= own.now.position) {
    return;
  } else if (sequence == falls_back_ && position >= fallback_.position) {
    stand_at(sequence, fallback_);
    std::swap(own.own, fallback_.slot);
  } else {
    stand_at(sequence, checkpoint_before(sequence, position));
  }
}

void StateTable::share(int sequence, int donor, int position) {
  sequences_[sequence].checkpoints = sequences_[donor].checkpoints;
  stand_at(sequence, checkpoint_before(donor, position));
}

// The last pass may have been given up before it wrote its checkpoints.
void StateTable::settle(int sequence) { stand_at(sequence, sequences_[sequence].now); }

// A free slot, or else one that a later checkpoint has superseded, or else the one that was used longest ago. The
// sequence may overwrite the one that it stands at, since it leaves that in the same step.
int StateTable::least_missed(int sequence) const {
  int best = no_slot;
  std::optional<std::tuple<bool, bool, std::uint64_t>> least;
  for (int slot = first_checkpoint_slot(); slot < slots(); ++slot) {
    bool held = false;
    bool latest = false;
    bool needed = false;
    for (const Sequence& each : sequences_) {
      const auto mark = std::ranges::find(each.checkpoints, slot, &Mark::slot);
      const bool other = &each != &sequences_[sequence];
      needed |= other && each.now.slot == slot;
      if (mark == each.checkpoints.end()) continue;
      held = true;
      latest |= other && mark + 1 == each.checkpoints.end();
      needed |= mark->position > each.now.position;
    }
    const Checkpoint& kept = checkpoints_[slot - first_checkpoint_slot()];
    const std::tuple worth(held, held && (latest || kept.fork), kept.last_use);
    if (needed || (least && worth >= *least)) continue;
    least = worth;
    best = slot;
  }
  return best;
}

void StateTable::want_checkpoint(int sequence, int position, bool fork, const Provide& provide) {
  std::vector<Mark>& own = sequences_[sequence].checkpoints;
  SNUG_ASSERT(position > sequences_[sequence].now.position && (own.empty() || own.back().position < position));
  const int slot = least_missed(sequence);
  if (slot == no_slot || !provide(slot)) return;
  for (Sequence& each : sequences_) std::erase_if(each.checkpoints, [&](Mark mark) { return mark.slot == slot; });
  own.push_back({position, slot});
  checkpoint(slot) = {fork, ++clock_};
}

bool StateTable::want_fallback(int sequence, int position, const Provide& provide) {
  // A checkpoint would take the step that the fallback needs.
  const std::vector<Mark>& own = sequences_[sequence].checkpoints;
  if (falls_back_ >= 0 || (!own.empty() && own.back().position >= position) || !provide(fallback_.slot)) return false;
  fallback_held_ = true;
  falls_back_ = sequence;
  fallback_.position = position;
  return true;
}

void StateTable::plan(std::span<const graph::Run> runs) {
  steps_.clear();
  for (const graph::Run& run : runs) {
    Sequence& own = sequences_[run.sequence];
    SNUG_ASSERT(own.open && own.now.position == run.first_position);
    const auto go_to = [&](Mark next) {
      if (next.position <= own.now.position) return;
      const int first_row = run.first_row + own.now.position - run.first_position;
      steps_.push_back({first_row, next.position - own.now.position, own.now.slot, next.slot});
      own.now = next;
    };
    // A pass may come in parts, and those past this run are for a later one.
    for (const Mark mark : own.checkpoints) {
      if (mark.position <= run.first_position + run.rows) go_to(mark);
    }
    if (run.sequence == falls_back_) go_to(fallback_);
    go_to({run.first_position + run.rows, own.own});
    SNUG_ASSERT(own.now.position == run.first_position + run.rows && own.now.slot != fallback_.slot);
  }
}

}  // namespace snug::backends
