// The cards that a plan may use, and how much of each.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/budget.h"
#include "plan/plan.h"

namespace snug::plan {

struct Card {
  Gpu gpu;  // with an id, and with every limit on a buffer in its traits
  Budget budget;
  bool named = false;  // by --devices, so it is used even if the host would be faster
};

// What --devices calls the card with this index: its id, which a described card may lack.
std::string card_id(const Machine& machine, std::size_t index);

// Whether --devices could give this name.
bool has_card(const Machine& machine, const std::string& name);

// In the order in which they are filled: the fastest first, and last those that share the host's memory.
// Throws Failure::usage if the wishes name a card that is not there.
std::vector<Card> choose_cards(const Machine& machine, const Wishes& wishes);

}  // namespace snug::plan
