// Divides the host's budget between what a run must have, what makes prompts and reads faster, and the matrices.
#pragma once

#include "plan/problem.h"

namespace snug::plan {

inline constexpr int resident_ring_slots = 8;
inline constexpr int paging_ring_slots = 32;

struct HostShare {
  Bytes shortfall = 0;  // the rest means nothing unless this is 0
  Bytes comfort = 0;    // for more than the least batch and ring
  Bytes resident = 0;   // for matrices, with one sequence full. It never falls as the budget grows.
  bool pages = false;   // with one sequence full
  bool starts_paged = false;
  bool crowded = false;  // the KV cache leaves less comfort than a shorter one would
};

// `problem` must outlive it.
class HostRoom {
 public:
  HostRoom(const Problem& problem, Bytes budget, bool feeds_cards, Extent extent);

  // `for_cards` is what drivers, and cards that share it, take of the host's memory.
  HostShare divide(const Load& load, Bytes for_cards) const;

  // The most that the ledger may hold, and the budget under which it may hold `ledger`.
  Bytes ledger_limit(Bytes for_cards) const;
  Bytes budget_for(Bytes ledger, Bytes for_cards) const;

  Bytes fixed_weights() const { return fixed_weights_; }
  Bytes scratch(int level, int ring_slots) const;
  Bytes comfort(int level, int ring_slots) const;
  Bytes kv(const Load& load, int tokens) const;

  // The ledger of the smallest plan, which keeps no matrix.
  Bytes least_ledger(const Load& load) const { return fixed_weights_ + least_scratch_ + kv(load, extent_.kv_tokens); }

  // The least budget under which all matrices of `load` stay in memory.
  Bytes resident_budget(const Load& load, Bytes for_cards) const {
    return budget_for(least_ledger(load) + load.weights(), for_cards);
  }

  // Beyond this, a batch is no faster while nothing is paged.
  int resident_level() const { return resident_level_; }

 private:
  const Problem* problem_;
  Bytes budget_;
  Extent extent_;
  bool feeds_cards_;
  int resident_level_;
  Bytes process_bytes_ = 0;
  Bytes fixed_weights_ = 0;
  Bytes fixed_scratch_ = 0;
  Bytes least_scratch_ = 0;
  Bytes resident_comfort_ = 0;
  Bytes paging_comfort_ = 0;
  Bytes least_paging_comfort_ = 0;
};

}  // namespace snug::plan
