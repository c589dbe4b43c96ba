#include "backends/cpu/weights/expert_cache.h"

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <numeric>
#include <random>
#include <set>

namespace snug::cpu {
namespace {

constexpr int experts = 128;
constexpr int used = 8;
constexpr int places = experts / 4;

using Trace = std::vector<std::set<int>>;

// Expert `first` is the likeliest, and so on around.
Trace routing(double exponent, int tokens, int first = 40) {
  std::vector<double> weights(experts);
  for (int rank = 0; rank < experts; ++rank) weights[(first + rank) % experts] = std::pow(rank + 1, -exponent);
  std::discrete_distribution<int> draw(weights.begin(), weights.end());
  std::mt19937 random(5);
  Trace trace(tokens);
  for (std::set<int>& chosen : trace) {
    while (chosen.size() < used) chosen.insert(draw(random));
  }
  return trace;
}

struct Rates {
  double hits = 0;
  double copies = 0;
};

class Simulation {
 public:
  Simulation() {
    for (int expert = 0; expert < places; ++expert) cache_.add_place(1, *held_.insert(expert).first);
  }

  Rates run(const Trace& trace) {
    Rates rates;
    const double share = 1.0 / used / static_cast<double>(trace.size());
    for (const std::set<int>& chosen : trace) {
      cache_.start_pass(1);
      for (const int expert : chosen) {
        cache_.note_use(expert, 1);
        if (held_.contains(expert)) rates.hits += share;
      }
      for (const int expert : chosen) {
        const std::optional<int> victim = held_.contains(expert) ? std::nullopt : cache_.admit(1, expert);
        if (!victim) continue;
        EXPECT_EQ(held_.erase(*victim), 1);
        held_.insert(expert);
        rates.copies += share;
      }
    }
    return rates;
  }

 private:
  ExpertCache cache_{experts};
  std::set<int> held_;
};

double lru_hits(const Trace& trace) {
  std::list<int> held;
  double hits = 0;
  for (const std::set<int>& chosen : trace) {
    for (const int expert : chosen) hits += static_cast<double>(held.remove(expert));
    held.insert(held.begin(), chosen.begin(), chosen.end());
    if (held.size() > places) held.resize(places);
  }
  return hits / used / static_cast<double>(trace.size());
}

double best_fixed_hits(const Trace& trace) {
  std::vector<double> uses(experts);
  for (const std::set<int>& chosen : trace) {
    for (const int expert : chosen) ++uses[expert];
  }
  std::ranges::sort(uses);
  return std::accumulate(uses.end() - places, uses.end(), 0.0) / used / static_cast<double>(trace.size());
}

TEST(ExpertCache, OnZipfRoutingItBeatsLruAndNearsTheBestFixedChoice) {
  const Trace trace = routing(1, 4000);
  const Rates rates = Simulation().run(trace);
  RecordProperty(
      "hits, of LRU, of the best, and copies",
      fmt::format("{:.3f} {:.3f} {:.3f} {:.3f}", rates.hits, lru_hits(trace), best_fixed_hits(trace), rates.copies));
  EXPECT_GT(rates.hits, lru_hits(trace) + 0.05);
  EXPECT_GT(rates.hits, best_fixed_hits(trace) - 0.03);
  EXPECT_LT(rates.copies, 0.05);
}

TEST(ExpertCache, OnUniformRoutingItHitsItsShareAndCopiesLittle) {
  const Rates rates = Simulation().run(routing(0, 2000));
  EXPECT_NEAR(rates.hits, 0.25, 0.02);
  EXPECT_LT(rates.copies, 0.15);
}

TEST(ExpertCache, FollowsAChangeOfTopic) {
  Simulation simulation;
  simulation.run(routing(1, 3000));
  simulation.run(routing(1, 2 * ExpertCache::half_life_tokens, 100));
  const Trace later = routing(1, 300, 100);
  EXPECT_GT(simulation.run(later).hits, best_fixed_hits(later) - 0.06);
}

TEST(ExpertCache, AnItemTakesOnlyAPlaceOfItsSize) {
  ExpertCache cache(3);
  cache.add_place(10, 0);
  cache.note_use(1, 1);
  EXPECT_EQ(cache.admit(20, 1), std::nullopt);
  EXPECT_EQ(cache.admit(10, 2), std::nullopt);
  EXPECT_EQ(cache.admit(10, 1), 0);
  cache.remove_place(10);
  cache.note_use(2, 5);
  EXPECT_EQ(cache.admit(10, 2), std::nullopt);
}

}  // namespace
}  // namespace snug::cpu
