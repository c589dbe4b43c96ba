// How a plan's use of each device follows its KV cache: from tokens to the policy's claims, and from grants back. Pure.
#pragma once

#include <map>
#include <span>
#include <vector>

#include "backends/cpu/footprint.h"
#include "engine/grant.h"
#include "plan/plan.h"
#include "scheduler/policy.h"

namespace snug::scheduler {

// Its lists have an item for the host, and then one for each of `cards()`.
class Appetite {
 public:
  Appetite(const graph::Graph& whole, const plan::Wishes& wishes, const plan::Plan& plan);

  // Indices into the plan's devices. A card that shares the host's memory counts there instead, and in full.
  std::vector<int> cards() const;

  // For `jobs` requests whose caches need room for `tokens`. Sets neither `granted` nor `bound`.
  std::vector<Claim> claims(int jobs, int tokens, const engine::Holding& holding) const;

  // When it is `funded`, no more is coming, so the caches of its requests may displace weights.
  engine::Grant grant(std::span<const Bytes> grants, int jobs, int tokens, bool funded) const;

 private:
  struct Card {
    int device = 0;
    std::map<int, Bytes> peaks;  // by capacity: the most that it holds on the way there
  };

  struct HostCache {
    cpu::CacheBytes layers;
    int window = 0;
    int window_tokens = 0;  // in the plan
  };

  int capacity_for(int tokens) const;
  Bytes on_card(const Card& card, int tokens) const;
  Bytes cache_on_host(int sequences, int tokens) const;

  int pool_tokens_;
  Bytes outside_ledger_;
  Bytes fixed_weights_;
  HostCache cache_;
  HostCache draft_cache_;
  Claim host_;
  std::vector<Card> cards_;
};

}  // namespace snug::scheduler
