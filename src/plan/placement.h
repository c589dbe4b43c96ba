// Finds the fastest place for each stage, with the context full.
#pragma once

#include <vector>

#include "plan/filling.h"
#include "plan/host_room.h"

namespace snug::plan {

struct Placement {
  Extent extent;
  int capacity = 0;        // of the cards' caches
  std::vector<int> cards;  // those in use, in ascending order
  Arrangement arrangement;
  std::vector<Bytes> limits;  // for each of the problem's cards, the most that its ledger may hold
  Bytes lent = 0;             // by the host, to cards that share its memory
  bool tight = false;         // the cards keep room for a small batch only
  Bytes drivers = 0;          // their share of the host's memory
  HostShare share;
  double seconds = 0;  // for a token

  Bytes for_cards() const { return drivers + lent; }
  bool fits() const { return share.shortfall == 0; }
};

// One sequence's worth of cache.
Extent extent_of(int context);

// If none fits, the one that the host is least short for. Without `may_only_lend`, every card in use has a stage.
Placement place(const Problem& problem, Bytes host_budget, Extent extent, bool may_only_lend = true);

// The same, with as large a pool for all the sequences as costs one of them no speed.
Placement place_with_pool(const Problem& problem, Bytes host_budget, int context, bool may_only_lend = true);

}  // namespace snug::plan
