#include "scheduler/cards.h"

#include <algorithm>
#include <cmath>

#include "plan/cards.h"
#include "plan/needs.h"
#include "scheduler/remembered.h"

namespace snug::scheduler {
namespace {

plan::Gpu described(const gpu::Card& card) {
  plan::Gpu gpu{.name = card.name, .memory = card.memory, .free = card.free};
  if (card.traits.max_allocation != gpu::Traits().max_allocation) gpu.max_allocation = card.traits.max_allocation;
  gpu.shares_host_memory = card.shares_host_memory;
  gpu.id = card.id;
  gpu.traits = card.traits;
  return gpu;
}

std::vector<plan::Card> allowed(std::vector<plan::Gpu> gpus, const plan::Wishes& wishes) {
  for (plan::Gpu& gpu : gpus) gpu.bytes_per_second = 1;  // the planner passes over a card without a speed
  return plan::choose_cards({.gpus = std::move(gpus)}, wishes);
}

// The most cells that the card's caches have room for while it holds a stage.
int largest_capacity(const plan::Plan& plan, int device) {
  int cells = 0;
  for (const plan::StagePlace& stage : plan.stages) {
    if (stage.device == device) cells = std::max(cells, std::min(stage.until_capacity, plan.kv_tokens));
  }
  return gpu::capacity_for(std::max(cells, 1), plan.kv_tokens);
}

}  // namespace

std::vector<plan::Gpu> Cards::read(const ModelFiles& model, const plan::Wishes& wishes, const Ceilings& ceilings) {
  try {
    cards_ = probe_.find_cards();
  } catch (const Error& error) {
    if (warn_) warn_(fmt::format("no GPU is used, because looking for them failed: {}", error.what()));
  }
  std::vector<plan::Gpu> gpus;
  for (const gpu::Card& card : cards_) {
    plan::Gpu& gpu = gpus.emplace_back(described(card));
    gpu.ceiling = ceiling_of(model, gpu, ceilings);
  }
  const std::vector<plan::Card> wanted = allowed(gpus, wishes);
  for (std::size_t i = 0; i < gpus.size(); ++i) {
    const auto is_this = [&](const plan::Card& card) { return card.gpu.id == gpus[i].id; };
    find_speeds(cards_[i], gpus[i], std::ranges::any_of(wanted, is_this));
  }
  return gpus;
}

void Cards::find_speeds(const gpu::Card& card, plan::Gpu& gpu, bool wanted) {
  const Record record("card", fmt::format("{} {} {}", card.id, card.name, card.memory));
  std::optional<std::vector<double>> speeds = record.recall_speeds(3);
  if (!speeds && !wanted) return;
  if (!speeds) {
    try {
      const auto [memory, link, multiply_adds] = probe_.measure(card);
      speeds = {std::round(memory), std::round(link), std::round(multiply_adds)};
    } catch (const Error& error) {
      return leave_out(gpu, error);
    }
    if (card.free >= card.memory / 2) speeds = record.remember_speeds(*speeds);  // or a neighbour spoilt them
  }
  gpu.bytes_per_second = (*speeds)[0];
  gpu.link_bytes_per_second = (*speeds)[1];
  gpu.multiply_adds_per_second = (*speeds)[2];
}

bool Cards::check(const plan::Plan& plan, const ModelFiles& files, std::vector<plan::Gpu>& gpus) {
  bool news = false;
  for (std::size_t i = 0; i < cards_.size(); ++i) {
    const auto found = std::ranges::find(plan.devices, cards_[i].id, &plan::DevicePlan::id);
    if (found == plan.devices.end() || gpus[i].ceiling == Bytes{0}) continue;
    const int device = static_cast<int>(found - plan.devices.begin());
    const gpu::Shape shape = plan::card_shape(plan, device);
    std::vector<std::size_t>& known = gpus[i].unsupported_stages;
    try {
      for (const std::size_t stage :
           probe_.unsupported_stages(cards_[i], files, shape, largest_capacity(plan, device))) {
        const auto place = std::ranges::lower_bound(known, stage);
        if (place != known.end() && *place == stage) continue;
        known.insert(place, stage);
        news = true;
      }
    } catch (const Error& error) {
      leave_out(gpus[i], error);
      news = true;
    }
  }
  return news;
}

void Cards::leave_out(plan::Gpu& gpu, const Error& error) const {
  gpu.ceiling = 0;
  if (warn_) warn_(fmt::format("{} is not used, because trying it out failed: {}", gpu.id, error.what()));
}

}  // namespace snug::scheduler
