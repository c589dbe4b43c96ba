// Puts stages on cards in a few fixed orders, and shows every step. Whoever looks on keeps the best.
//
// The orders depend on no size, and a faster card is filled before a slower one. So whatever some memory allows, more
// memory allows too, with each stage on a card at least as fast.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "plan/problem.h"

namespace snug::plan {

inline constexpr int on_host = -1;

// So many of the fastest cards are tried in every mix, and with the head on each.
inline constexpr std::size_t few_cards = 4;

struct Arrangement {
  explicit Arrangement(const Problem& problem);  // everything is on the host

  std::vector<int> card_of;        // for each stage
  std::vector<std::size_t> taken;  // the stages on cards, in the order in which they came
  Load host;
  int layers = 0;               // whose attention is on a card
  std::vector<Bytes> held;      // by each card: weights and KV cache
  Nanoseconds card_time = 0;    // of a token
  Nanoseconds judged_time = 0;  // the same, but with named cards taken to be faster than the host
};

// `problem` must outlive it.
class Filling {
 public:
  // The cards' caches have `capacity` of the extent's cells, and a token attends to `context`.
  Filling(const Problem& problem, Extent extent, int capacity, int context);

  bool can_run(int card, std::size_t stage) const { return costs_[card][stage].runs; }

  bool can_run_any(int card) const;

  // The same stages on the same cards, at this capacity and context.
  Arrangement again(const Arrangement& other) const;

  using Look = std::function<void(const Arrangement&)>;

  // Adds to `base`. `cards` is in ascending order; `rooms` has what each of the problem's cards may hold.
  void fill(const Arrangement& base, std::span<const int> cards, std::span<const Bytes> rooms, const Look& look) const;

 private:
  struct Cost {
    bool runs = false;
    Bytes bytes = 0;
    Nanoseconds time = 0;
    Nanoseconds judged_time = 0;
  };

  // Stages that go to one card together.
  using Unit = std::vector<std::size_t>;

  void put(std::size_t stage, int card, bool with_attention, Arrangement& arrangement) const;
  void fill_in_order(Arrangement arrangement, std::span<const Unit* const> order, std::span<const int> cards,
                     std::span<const Bytes> rooms, const Look& look) const;

  const Problem* problem_;
  std::vector<std::vector<Cost>> costs_;  // by card and stage
  std::vector<std::vector<Unit>> orders_;
};

}  // namespace snug::plan
