#include "plan/host_room.h"

#include <algorithm>

#include "plan/needs.h"

namespace snug::plan {
namespace {

// The allowance for what no ledger sees, set by measuring. See docs/memory.md.
constexpr Bytes process_bytes = 30 * MiB;  // code, libraries and heaps of the command and its worker
constexpr Bytes thread_bytes = 192 * KiB;  // a stack, with the kernels' tiles on it
constexpr Bytes helper_bytes = 576 * KiB;  // the small stacks of the threads that read, and of the one that watches
constexpr Bytes header_copies = 3;         // the header as read, and the tokenizer's tables
constexpr Bytes bytes_per_table_byte = 512;

// While weights are paged anyway, further sequences may displace one part in so many of those in memory.
constexpr Bytes pool_share = 4;

}  // namespace

HostRoom::HostRoom(const Problem& problem, Bytes budget, bool feeds_cards, Extent extent)
    : problem_(&problem),
      budget_(budget),
      extent_(extent),
      feeds_cards_(feeds_cards),
      resident_level_(
          problem.level_for(feeds_cards_ || problem.sizes.experts() > 1 ? wide_batch : dense_batch, extent)) {
  const Sizes& sizes = problem.sizes;
  process_bytes_ = process_bytes + thread_bytes * problem.threads + helper_bytes +
                   header_copies * (problem.model.header_bytes + sizes.draft().header);

  fixed_weights_ = sizes.on_host(0, feeds_cards_).fixed_weight_bytes() + sizes.draft().weights;
  fixed_scratch_ = sampler_bytes(problem.model) + constraint_bytes(problem.model, sizes.parallel()) +
                   pooling_bytes(problem.model, sizes.parallel()) + sizes.draft().scratch + problem.for_images +
                   request_bytes({.context = extent.context, .parallel = sizes.parallel()});
  least_scratch_ = scratch(problem.least_level(extent), least_ring_slots);
  resident_comfort_ = comfort(resident_level_, resident_ring_slots);
  paging_comfort_ = comfort(problem.level_for(paging_batch, extent), paging_ring_slots);
  least_paging_comfort_ = comfort(problem.level_for(dense_batch, extent), resident_ring_slots);
}

Bytes HostRoom::ledger_limit(Bytes for_cards) const {
  const Bytes room = left_of(budget_, process_bytes_ + for_cards);
  return room - divide_up(room, bytes_per_table_byte + 1);
}

Bytes HostRoom::budget_for(Bytes ledger, Bytes for_cards) const {
  return ledger + divide_up(ledger, bytes_per_table_byte) + process_bytes_ + for_cards;
}

Bytes HostRoom::scratch(int level, int ring_slots) const {
  const cpu::Footprint& footprint = problem_->sizes.on_host(level, feeds_cards_);
  return fixed_scratch_ + footprint.scratch_bytes() + footprint.ring_bytes(ring_slots);
}

Bytes HostRoom::comfort(int level, int ring_slots) const { return left_of(scratch(level, ring_slots), least_scratch_); }

Bytes HostRoom::kv(const Load& load, int tokens) const {
  const Sizes& sizes = problem_->sizes;
  const Extent pool{extent_.context, tokens};
  return checked_add(cache_bytes(load.kv, tokens, sizes.window_tokens(pool)),
                     cache_bytes(sizes.draft().kv, tokens, sizes.draft_window_tokens(pool)));
}

HostShare HostRoom::divide(const Load& load, Bytes for_cards) const {
  const Bytes least_budget = budget_for(least_ledger(load), for_cards);
  if (least_budget > budget_) return {.shortfall = least_budget - budget_};

  const Bytes room = ledger_limit(for_cards) - fixed_weights_ - least_scratch_;
  const Bytes when_full = room - kv(load, extent_.context);
  const Bytes for_others = kv(load, extent_.kv_tokens) - kv(load, extent_.context);
  if (when_full >= load.multiplied() + resident_comfort_) {
    const Bytes spare = when_full - load.multiplied();
    return {.shortfall = left_of(for_others, spare - resident_comfort_),
            .comfort = left_of(spare, for_others),
            .resident = load.multiplied()};
  }

  // Comfort takes at most what more memory brings, so that more memory is never slower.
  HostShare share{.comfort = std::min(room / comfort_share, paging_comfort_)};
  const Bytes at_start = room - kv(load, std::min(extent_.context, least_default_context));
  share.starts_paged = at_start < load.multiplied();
  if (!share.starts_paged) {
    // A long prompt would read what the cache displaces again for each small batch.
    const Bytes least = when_full < load.multiplied() ? std::min(share.comfort, least_paging_comfort_) : 0;
    share.comfort = std::clamp(at_start - load.multiplied(), least, std::max(share.comfort, resident_comfort_));
  }
  share.crowded = when_full < share.comfort;
  share.comfort = std::min(share.comfort, when_full);
  share.resident = when_full - share.comfort;
  share.pages = share.resident < load.multiplied();
  share.shortfall = left_of(for_others, share.pages ? share.resident / pool_share : 0);
  return share;
}

}  // namespace snug::plan
