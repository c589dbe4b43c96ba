#include "scheduler/appetite.h"

#include <algorithm>

#include "backends/page_table.h"
#include "plan/budget.h"
#include "plan/needs.h"
#include "plan/search.h"
#include "plan/sizes.h"
#include "plan/spread.h"

namespace snug::scheduler {
namespace {

using backends::page_tokens;

std::map<int, Bytes> peaks_on_card(const graph::Graph& model, const plan::Plan& plan, int device) {
  const gpu::Footprint footprint(model, plan.devices[device].traits, plan::card_shape(plan, device));
  std::map<int, Bytes> peaks;
  Bytes peak = 0;
  for (int capacity = 0; capacity < plan.kv_tokens;) {
    capacity = gpu::capacity_for(capacity + 1, plan.kv_tokens);
    Bytes bytes =
        plan.devices[device].overhead + footprint.scratch_bytes(capacity) + footprint.spare_kv_bytes(capacity);
    for (std::size_t stage = 0; stage < plan.stages.size(); ++stage) {
      if (plan.stages[stage].device != device || plan.stages[stage].until_capacity < capacity) continue;
      bytes += footprint.weight_bytes(stage) + footprint.kv_bytes(stage, capacity);
    }
    peaks[capacity] = peak = std::max(peak, bytes);
  }
  return peaks;
}

}  // namespace

Appetite::Appetite(const graph::Graph& whole, const plan::Wishes& wishes, const plan::Plan& plan)
    : pool_tokens_(plan.kv_tokens), outside_ledger_(plan.devices.front().overhead) {
  const graph::Graph share = plan::is_spread(plan) ? graph::share_of(whole, plan.spread->own) : graph::Graph();
  const graph::Graph& model = plan::is_spread(plan) ? share : whole;
  bool has_cards = false;
  for (int index = 0; index < std::ssize(plan.devices); ++index) {
    const plan::DevicePlan& card = plan.devices[index];
    if (card.kind != plan::DeviceKind::gpu) continue;
    has_cards = true;
    if (card.shares_host_memory) {
      outside_ledger_ += card.peak + card.overhead;
    } else {
      cards_.push_back({index, peaks_on_card(model, plan, index)});
    }
  }
  const plan::DevicePlan& host = plan.devices.front();
  const plan::Sizes sizes(model, wishes);
  fixed_weights_ = sizes.on_host(0, has_cards).fixed_weight_bytes();
  cache_ = {sizes.whole().kv, sizes.window(), plan.window_tokens};
  for (std::size_t stage = 0; stage < plan.stages.size(); ++stage) {
    const auto [device, until_capacity] = plan.stages[stage];
    if (device != 0 && until_capacity >= capacity_for(pool_tokens_))
      cache_.layers = cache_.layers - sizes.of_stage(stage).kv;
  }
  draft_cache_ = {sizes.draft().kv, sizes.draft().window, sizes.draft_window_tokens({plan.context, plan.kv_tokens})};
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

Bytes Appetite::on_card(const Card& card, int tokens) const { return card.peaks.at(capacity_for(tokens)); }

Bytes Appetite::cache_on_host(int sequences, int tokens) const {
  const auto bytes = [&](const HostCache& cache) {
    return plan::cache_bytes(cache.layers, tokens,
                             plan::window_tokens(cache.window, std::max(sequences, 1), 0, cache.window_tokens));
  };
  return bytes(cache_) + bytes(draft_cache_);
}

std::vector<Claim> Appetite::claims(int jobs, int tokens, const engine::Holding& holding) const {
  std::vector<Claim> claims = {host_};
  claims[0].wanted = std::min(host_.most, host_.whole + cache_on_host(jobs, tokens));
  // The tokens do not tell how many windows are held, but the ledger has them all.
  Bytes caches = cache_on_host(plan::max_parallel, holding.cache_tokens);
  if (!holding.devices.empty()) caches = std::min(caches, left_of(holding.devices.front(), holding.weights));
  claims[0].held = host_.least + left_of(holding.weights, fixed_weights_) + caches;
  for (const Card& card : cards_) {
    // A card's caches shrink only while they are idle.
    const Bytes held = on_card(card, holding.card_tokens);
    claims.push_back({.least = on_card(card, 0),
                      .whole = on_card(card, 0),
                      .wanted = std::max(held, on_card(card, tokens)),
                      .most = on_card(card, pool_tokens_),
                      .held = held});
  }
  return claims;
}

engine::Grant Appetite::grant(std::span<const Bytes> grants, int jobs, int tokens, bool funded) const {
  engine::Grant grant{.host = left_of(grants[0], outside_ledger_)};
  if (grants[0] < host_.most && cache_on_host(jobs, pool_tokens_) > 0) {
    const auto tokens_above = [&](Bytes base) {
      const auto fits = [&](int pages) { return cache_on_host(jobs, pages * page_tokens) <= left_of(grants[0], base); };
      return plan::largest_passing(0, backends::pages_for(pool_tokens_), fits).value_or(0) * page_tokens;
    };
    tokens = round_up(tokens, page_tokens);
    grant.cache_tokens =
        std::max(tokens_above(host_.whole), funded ? tokens : std::min(tokens, tokens_above(host_.least)));
  }
  for (std::size_t index = 0; index < cards_.size(); ++index) {
    const Card& card = cards_[index];
    const Bytes granted = grants[index + 1];
    if (granted >= on_card(card, pool_tokens_)) continue;
    int capacity = capacity_for(funded ? tokens : 0);
    while (capacity < pool_tokens_ && on_card(card, capacity + 1) <= granted) capacity = capacity_for(capacity + 1);
    grant.card_tokens = std::min(grant.card_tokens, capacity);
  }
  grant.cache_tokens = std::min(grant.cache_tokens, grant.card_tokens);
  return grant;
}

}  // namespace snug::scheduler
