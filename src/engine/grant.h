// An engine's part of a budget that it shares with others: how much of its plan it may use for now, and does use.
#pragma once

#include <limits>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"

namespace snug::engine {

struct Grant {
  Bytes host = ~Bytes{0};                              // in the ledger
  int cache_tokens = std::numeric_limits<int>::max();  // the KV caches together do not grow past this
  int card_tokens = std::numeric_limits<int>::max();   // the cards' caches shrink to this, as far as they are idle

  bool operator==(const Grant&) const = default;
};

struct Holding {
  std::vector<Bytes> devices;  // in the ledger of each of the plan's
  Bytes weights = 0;           // on the host
  int cache_tokens = 0;
  int card_tokens = 0;  // that the cards' caches have room for

  bool operator==(const Holding&) const = default;
};

// A sequence can go on once the grant is larger.
class GrantUsedUp : public Error {
 public:
  GrantUsedUp() : Error(Failure::memory, "the KV cache has reached its share of the memory") {}
};

}  // namespace snug::engine
