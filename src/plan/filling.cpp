#include "plan/filling.h"

#include <algorithm>

namespace snug::plan {
namespace {

using graph::StageKind;

// How much faster than the host a named card is taken to be, at least.
constexpr double named_card_lead = 2;

}  // namespace

Arrangement::Arrangement(const Problem& problem)
    : card_of(problem.model.stages.size(), on_host), host(problem.sizes.whole()), held(problem.cards.size()) {}

Filling::Filling(const Problem& problem, Extent extent, int capacity, int context) : problem_(&problem) {
  const std::vector<graph::Stage>& stages = problem.model.stages;
  for (const Card& card : problem.cards) {
    const gpu::Footprint& footprint = problem.sizes.on_card(card.gpu.traits, 0, false, extent);
    const double bandwidth = card.gpu.bytes_per_second;
    const double flattered = std::max(bandwidth, named_card_lead * problem.speed.host_bytes_per_second());
    std::vector<Cost>& costs = costs_.emplace_back(stages.size());
    for (std::size_t stage = 1; stage < stages.size(); ++stage) {
      const Nanoseconds time = problem.speed.card_time(stage, bandwidth, context) + Speed::launch_time();
      costs[stage] = {.runs = footprint.largest_allocation(stage, capacity) <= card.gpu.traits.max_allocation,
                      .bytes = footprint.weight_bytes(stage) + footprint.kv_bytes(stage, capacity),
                      .time = time,
                      .judged_time = card.named ? problem.speed.card_time(stage, flattered, context) : time};
    }
    for (const std::size_t stage : card.gpu.unsupported_stages) costs.at(stage).runs = false;
  }
  if (problem.cards.empty()) return;

  // From the last layer down, so that the host keeps those next to the input.
  std::vector<Unit> whole_layers;
  std::vector<Unit> attention_first;
  std::vector<Unit> experts;
  for (std::size_t stage = stages.size() - 1; stage-- > 1;) {
    if (stages[stage].kind == StageKind::experts) {
      experts.push_back({stage});
    } else {
      attention_first.push_back({stage});
      whole_layers.push_back(stages[stage + 1].kind == StageKind::experts ? Unit{stage, stage + 1} : Unit{stage});
    }
  }
  orders_ = {whole_layers};
  attention_first.insert(attention_first.end(), experts.begin(), experts.end());
  if (!experts.empty()) orders_.push_back(attention_first);
}

// A token crosses to each card once, and there and back for experts that are apart from their attention.
void Filling::put(std::size_t stage, int card, bool with_attention, Arrangement& arrangement) const {
  const std::vector<graph::Stage>& stages = problem_->model.stages;
  int crossings = arrangement.held[card] == 0 ? 1 : 0;
  if (stages[stage].kind == StageKind::layer) {
    ++arrangement.layers;
    if (stages[stage + 1].kind == StageKind::experts) crossings += 2;
  } else if (stages[stage].kind == StageKind::experts && with_attention) {
    crossings -= 2;
  }
  const Cost& cost = costs_[card][stage];
  arrangement.card_of[stage] = card;
  arrangement.taken.push_back(stage);
  arrangement.held[card] += cost.bytes;
  arrangement.card_time += cost.time + crossings * Speed::crossing_time();
  arrangement.judged_time += cost.judged_time + (problem_->cards[card].named ? 0 : crossings * Speed::crossing_time());
  problem_->sizes.take_off_host(stage, arrangement.host);
}

bool Filling::can_run_any(int card) const { return std::ranges::any_of(costs_[card], &Cost::runs); }

Arrangement Filling::again(const Arrangement& other) const {
  Arrangement arrangement(*problem_);
  for (const std::size_t stage : other.taken) {
    put(stage, other.card_of[stage], other.card_of[stage - 1] == other.card_of[stage], arrangement);
  }
  return arrangement;
}

void Filling::fill(const Arrangement& base, std::span<const int> cards, std::span<const Bytes> rooms,
                   const Look& look) const {
  const auto movable = [&](std::size_t stage) {
    return base.card_of[stage] == on_host && std::ranges::all_of(cards, [&](int card) { return can_run(card, stage); });
  };
  std::vector<std::vector<const Unit*>> orders(orders_.size());
  for (std::size_t order = 0; order < orders.size(); ++order) {
    for (const Unit& unit : orders_[order]) {
      if (std::ranges::all_of(unit, movable)) orders[order].push_back(&unit);
    }
  }
  const auto fill_from = [&](const Arrangement& start) {
    look(start);
    for (const std::vector<const Unit*>& order : orders) fill_in_order(start, order, cards, rooms, look);
  };
  const std::size_t head = base.card_of.size() - 1;
  for (const int card : cards.first(std::min(cards.size(), few_cards))) {
    if (base.card_of[head] != on_host || !can_run(card, head)) continue;
    if (base.held[card] + costs_[card][head].bytes > rooms[card]) continue;
    Arrangement with_head = base;
    put(head, card, false, with_head);
    fill_from(with_head);
  }
  fill_from(base);
}

void Filling::fill_in_order(Arrangement arrangement, std::span<const Unit* const> order, std::span<const int> cards,
                            std::span<const Bytes> rooms, const Look& look) const {
  const int most_layers = problem_->wishes.gpu_layers.value_or(problem_->model.layers);
  if (cards.empty()) return;
  auto card = cards.begin();
  for (const Unit* next : order) {
    const Unit& unit = *next;
    const bool attends = problem_->model.stages[unit[0]].kind == StageKind::layer;
    if (attends ? arrangement.layers >= most_layers : arrangement.card_of[unit[0] - 1] == on_host) continue;

    const auto fits = [&](int candidate) {
      Bytes bytes = arrangement.held[candidate];
      for (const std::size_t stage : unit) bytes += costs_[candidate][stage].bytes;
      return bytes <= rooms[candidate];
    };
    while (!fits(*card)) {
      // The mix without an idle card is tried by itself.
      const bool idle = arrangement.held[*card] == 0 && cards.size() <= few_cards;
      if (idle || ++card == cards.end()) return;
    }
    // Experts that come later are sure to meet their attention only on the first card.
    for (const std::size_t stage : unit) put(stage, *card, attends || card == cards.begin(), arrangement);
    look(arrangement);
  }
}

}  // namespace snug::plan
