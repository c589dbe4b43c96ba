// Who runs, who waits, and how much memory each model may have. Pure: it reads neither the machine nor the clock.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/bytes.h"

namespace snug::scheduler {

// Requests are numbered as they come.
using Ticket = std::int64_t;

// A round is as many requests as a model runs at once. A model whose turn has come serves so many of those that were
// waiting for it, and then later requests may pass a waiting one for so many more.
inline constexpr int group_rounds = 8;
inline constexpr int passing_rounds = 2;

// The memory of the host, or of a card.
struct Pool {
  std::string name;
  Bytes budget = 0;
};

// A model's figures in one pool.
struct Claim {
  Bytes least = 0;    // to stay loaded
  Bytes whole = 0;    // with all its weights
  Bytes wanted = 0;   // and with the caches of its requests
  Bytes most = 0;     // by its plan
  Bytes held = 0;     // as far as is known
  Bytes granted = 0;  // by the latest order
  Bytes bound = 0;    // what it may still hold, until it has answered that order
};

enum class Phase { planning, absent, loading, loaded, leaving };

// A paused model's requests have begun, and wait for memory.
enum class Role { idle, waiting, running, paused };

// What the policy remembers of a model.
struct Standing {
  Role role = Role::idle;
  Ticket rank = 0;       // the lowest has the first call on memory
  Ticket group_end = 0;  // earlier requests go, whoever else waits
  double passed = 0;     // by how many rounds of later requests
};

struct Tenant {
  std::string name;
  Phase phase = Phase::absent;
  std::vector<Claim> claims;  // by pool
  int slots = 1;              // for turns
  int turns = 0;
  std::vector<Ticket> waiting;  // in order
  bool long_winded = false;     // it has done nothing for a long while but go on with the same answers
  std::int64_t last_use = 0;
  std::optional<std::string> due_to_go;  // the reason, if it has no requests and is not to be kept
  Standing standing;
};

struct Situation {
  std::vector<Pool> pools;  // the host's first
  std::optional<int> max_loaded;
  std::vector<Tenant> tenants;
  Ticket next_ticket = 0;
};

struct Order {
  Standing standing;
  std::vector<Bytes> grants;  // by pool
  bool funded = false;        // it runs, and has all that it is going to get for its requests
  bool load = false;
  bool unload = false;
  int admit = 0;       // so many of the waiting requests start
  std::string holdup;  // why the others do not
};

struct Verdict {
  std::vector<Order> orders;           // by tenant
  std::vector<std::string> sentences;  // one for each decision, with its reason
};

// To be asked again whenever the situation changes. Memory is granted only once its last owner has given it up.
Verdict decide(const Situation& situation);

}  // namespace snug::scheduler
