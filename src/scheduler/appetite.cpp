#include "scheduler/appetite.h"

#include <algorithm>

#include "backends/page_table.h"
#include "plan/budget.h"
#include "plan/sizes.h"

namespace snug::scheduler {

using backends::page_tokens;
using plan::left_of;

Appetite::Appetite(const graph::Graph& model, const plan::Wishes& wishes, const plan::Plan& plan)
    : pool_tokens_(plan.kv_tokens),
      outside_ledger_(plan.devices.front().overhead),
      page_bytes_(plan.devices.front().kv / divide_up(plan.kv_tokens, page_tokens)) {
  bool has_cards = false;
  for (int index = 0; index < std::ssize(plan.devices); ++index) {
    const plan::DevicePlan& card = plan.devices[index];
    if (card.kind != plan::DeviceKind::gpu) continue;
    has_cards = true;
    const Bytes most = card.peak + card.overhead;
    if (card.shares_host_memory) {
      outside_ledger_ += most;
    } else if (card.layers == 0) {
      cards_.push_back({index, most, 0, most});
    } else {
      const Bytes base = card.overhead + card.scratch + std::max(card.start.weights, card.weights);
      cards_.push_back({index, base, divide_up(card.kv, card.layers) * std::max(card.start.layers, card.layers), most});
    }
  }
  const plan::DevicePlan& host = plan.devices.front();
  const plan::Sizes sizes(model, wishes);
  fixed_weights_ = sizes.on_host(0, has_cards).fixed_weight_bytes();
  if (plan.draft_batch_tokens > 0) fixed_weights_ += sizes.draft().weights;
  host_.least = outside_ledger_ + host.scratch + fixed_weights_;
  host_.most = outside_ledger_ + host.peak;
  host_.whole = std::min(host_.most, outside_ledger_ + host.scratch + std::max(host.start.weights, host.weights));
}

std::vector<int> Appetite::cards() const {
  std::vector<int> devices;
  devices.reserve(cards_.size());
  for (const Card& card : cards_) devices.push_back(card.device);
  return devices;
}

int Appetite::capacity_for(int tokens) const { return gpu::capacity_for(tokens, pool_tokens_); }

Bytes Appetite::on_card(const Card& card, int tokens) const {
  return std::min(card.most, card.base + divide_up(card.full_cache, capacity_for(pool_tokens_)) * capacity_for(tokens));
}

Bytes Appetite::cache_on_host(int tokens) const { return page_bytes_ * divide_up(tokens, page_tokens); }

std::vector<Claim> Appetite::claims(int tokens, const engine::Holding& holding) const {
  std::vector<Claim> claims = {host_};
  claims[0].wanted = std::min(host_.most, host_.whole + cache_on_host(tokens));
  claims[0].held = host_.least + left_of(holding.weights, fixed_weights_) + cache_on_host(holding.cache_tokens);
  for (const Card& card : cards_) {
    // A card's caches shrink only while they are idle.
    const Bytes held = on_card(card, holding.card_tokens);
    claims.push_back({.least = on_card(card, 0),
                      .whole = on_card(card, 0),
                      .wanted = std::max(held, on_card(card, tokens)),
                      .most = card.most,
                      .held = held});
  }
  return claims;
}

engine::Grant Appetite::grant(std::span<const Bytes> grants, int tokens, bool funded) const {
  engine::Grant grant{.host = left_of(grants[0], outside_ledger_)};
  if (grants[0] < host_.most && page_bytes_ > 0) {
    const auto tokens_above = [&](Bytes base) {
      return static_cast<int>(left_of(grants[0], base) / page_bytes_) * page_tokens;
    };
    tokens = round_up(tokens, page_tokens);
    grant.cache_tokens =
        std::max(tokens_above(host_.whole), funded ? tokens : std::min(tokens, tokens_above(host_.least)));
  }
  for (std::size_t index = 0; index < cards_.size(); ++index) {
    const Card& card = cards_[index];
    const Bytes granted = grants[index + 1];
    if (granted >= card.most) continue;
    int capacity = capacity_for(funded ? tokens : 0);
    while (capacity < pool_tokens_ && on_card(card, capacity + 1) <= granted) capacity = capacity_for(capacity + 1);
    grant.card_tokens = std::min(grant.card_tokens, capacity);
  }
  grant.cache_tokens = std::min(grant.cache_tokens, grant.card_tokens);
  return grant;
}

}  // namespace snug::scheduler
