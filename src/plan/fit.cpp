#include "plan/fit.h"

#include <algorithm>

#include "plan/needs.h"
#include "plan/search.h"

namespace snug::plan {
namespace {

using graph::StageKind;

// When paging, the ring gets one part in so many of the comfort before the batch gets any.
constexpr Bytes ring_share = 3;

class Fit {
 public:
  Fit(const Problem& problem, const Budget& budget, const Placement& placement)
      : problem_(problem),
        budget_(budget),
        full_(placement),
        host_(problem, budget.bytes, !placement.cards.empty(), placement.extent),
        start_(placement.arrangement) {
    const bool lender_in_use = std::ranges::count(full_.cards, problem.lender) > 0;
    borrows_ = lender_in_use && full_.arrangement.host.multiplied() > 0;
    choose_batch();
    if (borrows_ && !borrowing_pays()) {
      borrows_ = false;
      choose_batch();
    }
  }

  bool has_idle_card() const { return !full_.cards.empty() && full_.arrangement.taken.empty() && !borrows_; }

  Plan plan() && {
    plan_ = {.context = full_.extent.context,
             .rope_context = problem_.wishes.context.value_or(problem_.model.trained_context),
             .parallel = problem_.wishes.parallel,
             .kv_tokens = full_.extent.kv_tokens,
             .window_tokens = problem_.sizes.window_tokens(full_.extent),
             .batch_tokens = problem_.sizes.level(level_).batch_tokens,
             .threads = problem_.threads,
             .ring_slots = ring_slots_,
             .cushion = cushion_under(problem_.machine.host.available),
             .draft_tokens = problem_.sizes.level(level_).draft_tokens,
             .draft_batch_tokens = problem_.sizes.draft().batch_tokens,
             .kv_type = problem_.wishes.kv_type,
             .stages = std::vector<StagePlace>(problem_.model.stages.size()),
             .tokens_per_second = 1 / full_.seconds,
             .pages = full_.share.pages,
             .images = problem_.for_images > 0};
    fill_start();
    add_host();
    for (const int card : full_.cards) add_card(card);
    add_disk();
    return std::move(plan_);
  }

 private:
  const gpu::Footprint& footprint(int card, int level) const {
    return problem_.sizes.on_card(problem_.cards[card].gpu.traits, level, borrows_ && card == problem_.lender,
                                  full_.extent);
  }

  // With the stages that it has in `arrangement`.
  DevicePlan on_card(int card, int level, const Arrangement& arrangement, int capacity) const {
    const gpu::Footprint& sizes = footprint(card, level);
    DevicePlan device{.scratch = sizes.scratch_bytes(capacity) + sizes.spare_kv_bytes(capacity)};
    if (arrangement.taken.empty()) device.largest_allocation = sizes.scratch_bytes(capacity);
    for (const std::size_t stage : arrangement.taken) {
      if (arrangement.card_of[stage] != card) continue;
      device.weights += sizes.weight_bytes(stage);
      device.kv += sizes.kv_bytes(stage, capacity);
      device.largest_allocation = std::max(device.largest_allocation, sizes.largest_allocation(stage, capacity));
    }
    return device;
  }

  bool within_limits(int card, const DevicePlan& device) const {
    return device.total() <= full_.limits[card] &&
           device.largest_allocation <= problem_.cards[card].gpu.traits.max_allocation;
  }

  bool cards_allow(int level) const {
    return std::ranges::all_of(full_.cards, [&](int card) {
      return within_limits(card, on_card(card, level, full_.arrangement, full_.capacity));
    });
  }

  bool borrowing_pays() const {
    const bool dense = full_.arrangement.host.dense > 0;
    const double tokens = problem_.sizes.level(level_).batch_tokens * (dense ? 1 : problem_.sizes.used_experts_share());
    return cards_allow(level_) && tokens >= problem_.borrowing_tokens;
  }

  void choose_batch() {
    const HostShare& share = full_.share;
    const int least_level = problem_.least_level(full_.extent);
    const int most_slots = share.pages ? paging_ring_slots : resident_ring_slots;
    const auto slots_within = [&](int level, Bytes bytes) {
      const auto fits = [&](int slots) { return host_.comfort(level, slots) <= bytes; };
      return largest_passing(least_ring_slots, most_slots, fits).value_or(least_ring_slots);
    };
    int first_slots = share.pages ? slots_within(least_level, share.comfort / ring_share) : least_ring_slots;
    if (!share.starts_paged) {
      const bool roomy =
          host_.comfort(problem_.level_for(dense_batch, full_.extent), resident_ring_slots) <= share.comfort;
      first_slots = roomy ? resident_ring_slots : std::min(first_slots, resident_ring_slots);
    }

    // On a card, the largest batch takes room from the layers that it holds at the start.
    const bool largest =
        (full_.cards.empty() ? share.pages : share.starts_paged) || (borrows_ && full_.arrangement.host.experts > 0);
    level_ = largest ? problem_.level_for(paging_batch, full_.extent) : host_.resident_level();
    while (level_ > least_level && (host_.comfort(level_, first_slots) > share.comfort || !cards_allow(level_)))
      --level_;
    ring_slots_ = slots_within(level_, share.comfort);
  }

  Bytes matrices_room(const Load& load, int tokens) const {
    return left_of(host_.ledger_limit(full_.for_cards()),
                   host_.fixed_weights() + host_.scratch(level_, ring_slots_) + host_.kv(load, tokens));
  }

  // While the caches are small, their room holds further stages.
  void fill_start() {
    const int capacity = gpu::capacity_for(1, full_.extent.kv_tokens);
    const Filling filling(problem_, full_.extent, capacity, 0);
    const auto seconds = [&](const Arrangement& arrangement, Nanoseconds on_cards) {
      return problem_.speed.host_seconds(arrangement.host, matrices_room(arrangement.host, 0), 0) +
             1e-9 * static_cast<double>(on_cards);
    };
    const Arrangement base = filling.again(full_.arrangement);
    start_ = base;
    if (capacity < full_.capacity) {
      std::vector<Bytes> rooms(problem_.cards.size());
      for (const int card : full_.cards) {
        rooms[card] = left_of(full_.limits[card], on_card(card, level_, base, capacity).scratch);
      }
      double best = seconds(base, base.judged_time);
      filling.fill(base, full_.cards, rooms, [&](const Arrangement& arrangement) {
        const double time = seconds(arrangement, arrangement.judged_time);
        if (time >= best) return;
        best = time;
        start_ = arrangement;
      });
      // The search knew the buffers of the least batch only.
      const auto allowed = [&](int card) { return within_limits(card, on_card(card, level_, start_, capacity)); };
      if (!std::ranges::all_of(full_.cards, allowed)) start_ = base;
    }
    plan_.start_tokens_per_second = 1 / seconds(start_, start_.card_time);
  }

  void count_layers(int card, DevicePlan& device) const {
    for (std::size_t stage = 0; stage < plan_.stages.size(); ++stage) {
      const StageKind kind = problem_.model.stages[stage].kind;
      if (kind != StageKind::layer && kind != StageKind::experts) continue;
      if (full_.arrangement.card_of[stage] == card) ++(kind == StageKind::layer ? device.layers : device.expert_layers);
      if (start_.card_of[stage] == card)
        ++(kind == StageKind::layer ? device.start.layers : device.start.expert_layers);
    }
  }

  Bytes on_disk(const Load& load, int tokens) const { return left_of(load.weights(), matrices_room(load, tokens)); }

  void add_host() {
    const Load& load = full_.arrangement.host;
    DevicePlan device{.name = "cpu",
                      .kind = DeviceKind::cpu,
                      .budget = budget_.bytes - full_.lent,
                      .limited_by = budget_.limited_by,
                      .weights = host_.fixed_weights() + load.weights() - on_disk(load, plan_.kv_tokens),
                      .kv = host_.kv(load, plan_.kv_tokens),
                      .scratch = host_.scratch(level_, ring_slots_)};
    device.start.weights = host_.fixed_weights() + start_.host.weights() - on_disk(start_.host, 0);
    device.peak = device.total();
    const bool fills_budget = device.peak == host_.ledger_limit(full_.for_cards());
    device.overhead = (fills_budget ? device.budget : host_.budget_for(device.peak, full_.drivers)) - device.peak;
    device.largest_allocation = std::max({device.weights, load.kv.page, load.kv.window_page, device.scratch});
    count_layers(on_host, device);
    plan_.devices.push_back(device);
  }

  // Follows the cache's growth, and lets the stages that came last leave first.
  Bytes schedule_moves(int card) {
    const int index = static_cast<int>(plan_.devices.size());
    for (const std::size_t stage : start_.taken) {
      if (start_.card_of[stage] == card) plan_.stages[stage].device = index;
    }
    Arrangement now = start_;
    Bytes peak = 0;
    for (int before = 0; before < full_.capacity;) {
      const int capacity = gpu::capacity_for(before + 1, plan_.kv_tokens);
      while (now.taken.size() > full_.arrangement.taken.size() &&
             (capacity == full_.capacity || !within_limits(card, on_card(card, level_, now, capacity)))) {
        if (now.card_of[now.taken.back()] == card) plan_.stages[now.taken.back()].until_capacity = before;
        now.taken.pop_back();
      }
      peak = std::max(peak, on_card(card, level_, now, capacity).total());
      before = capacity;
    }
    return peak;
  }

  void add_card(int index) {
    const Card& card = problem_.cards[index];
    DevicePlan device = on_card(index, level_, full_.arrangement, full_.capacity);
    device.name = card.gpu.name;
    device.kind = DeviceKind::gpu;
    device.budget = card.budget.bytes;
    device.limited_by = card.budget.limited_by;
    device.overhead = card.gpu.traits.allowance;
    device.id = card.gpu.id;
    device.traits = card.gpu.traits;
    device.peak = schedule_moves(index);
    device.start.weights = on_card(index, level_, start_, full_.capacity).weights;
    count_layers(index, device);
    device.shares_host_memory = card.gpu.shares_host_memory;
    if (device.shares_host_memory) {
      device.budget = full_.limits[index] + device.overhead;
      device.limited_by = "its part of the host's memory";
    }
    if (borrows_ && index == problem_.lender) {
      plan_.borrowing = {static_cast<int>(plan_.devices.size()), problem_.borrowing_tokens};
    }
    plan_.devices.push_back(device);
  }

  void add_disk() {
    const Bytes bytes = on_disk(full_.arrangement.host, plan_.kv_tokens);
    if (bytes == 0) return;
    plan_.devices.push_back({.name = "disk",
                             .kind = DeviceKind::disk,
                             .budget = bytes,
                             .weights = bytes,
                             .start = {.weights = on_disk(start_.host, 0)}});
  }

  const Problem& problem_;
  const Budget& budget_;
  const Placement& full_;
  HostRoom host_;
  Arrangement start_;
  bool borrows_ = false;
  int level_ = 0;
  int ring_slots_ = least_ring_slots;
  Plan plan_;
};

}  // namespace

std::optional<Plan> fit(const Problem& problem, const Budget& budget, int context, bool pool) {
  for (const bool may_only_lend : {true, false}) {
    const Placement placement = pool ? place_with_pool(problem, budget.bytes, context, may_only_lend)
                                     : place(problem, budget.bytes, extent_of(context), may_only_lend);
    if (!placement.fits()) break;
    Fit sized(problem, budget, placement);
    if (!sized.has_idle_card()) return std::move(sized).plan();
  }
  return std::nullopt;
}

}  // namespace snug::plan
