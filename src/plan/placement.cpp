#include "plan/placement.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "backends/page_table.h"
#include "plan/search.h"

namespace snug::plan {
namespace {

using backends::page_tokens;

// With more cards than this, only the fastest one, the fastest two and so on are tried.
constexpr int most_cards_in_every_mix = 4;

// Having the whole model on cards is worth a batch as small as this.
constexpr int tight_batch = 128;

// Smaller teams come first, and so win a tie.
std::vector<std::vector<int>> teams_of(const std::vector<int>& cards) {
  std::vector<std::vector<int>> teams = {{}};
  for (const int card : cards) {
    const std::size_t count = teams.size();
    for (std::size_t team = std::ssize(cards) <= most_cards_in_every_mix ? 0 : count - 1; team < count; ++team) {
      teams.push_back(teams[team]);
      teams.back().push_back(card);
    }
  }
  std::ranges::stable_sort(teams, {}, [](const std::vector<int>& team) { return team.size(); });
  return teams;
}

class Search {
 public:
  Search(const Problem& problem, Bytes budget, Extent extent, bool may_only_lend)
      : problem_(problem),
        budget_(budget),
        may_only_lend_(may_only_lend),
        best_{.extent = extent,
              .capacity = gpu::capacity_for(extent.kv_tokens, extent.kv_tokens),
              .arrangement = Arrangement(problem)},
        filling_(problem, best_.capacity, extent.context),
        reserves_(problem.cards.size()),
        rooms_(problem.cards.size()) {}

  Placement run() && {
    try_teams(false);
    if (!problem_.cards.empty() && best_.arrangement.host.multiplied() > 0) try_teams(true);
    return std::move(best_);
  }

 private:
  // Sets scratch aside before any stage comes. Like the host's comfort, it takes at most what more memory brings.
  bool reserve(int card, bool tight) {
    const Gpu& gpu = problem_.cards[card].gpu;
    const int level = problem_.level_for(tight ? tight_batch : wide_batch, best_.extent);
    const gpu::Footprint& least = problem_.sizes.on_card(gpu.traits, 0, false);
    const gpu::Footprint& most = problem_.sizes.on_card(gpu.traits, level, !tight && card == problem_.lender);
    const Bytes room = left_of(problem_.cards[card].budget.bytes, gpu.traits.allowance);
    const Bytes share = (gpu.shares_host_memory ? budget_ : room) / comfort_share;
    reserves_[card] =
        least.spare_kv_bytes(best_.capacity) +
        std::max(least.scratch_bytes(best_.capacity), std::min(most.scratch_bytes(best_.capacity), share));
    rooms_[card] = left_of(room, reserves_[card]);
    return rooms_[card] > 0;
  }

  void try_teams(bool tight) {
    std::vector<int> usable;
    for (int card = 0; card < std::ssize(problem_.cards); ++card) {
      if (reserve(card, tight)) usable.push_back(card);
    }
    const Arrangement empty(problem_);
    for (const std::vector<int>& team : teams_of(usable)) {
      const HostRoom host(problem_, budget_, team, best_.extent);
      filling_.fill(empty, team, rooms_, [&](const Arrangement& arrangement) {
        if (!tight || arrangement.host.multiplied() == 0) consider(team, host, arrangement);
      });
    }
  }

  void consider(const std::vector<int>& team, const HostRoom& host, const Arrangement& arrangement) {
    const bool only_lends =
        may_only_lend_ && arrangement.taken.empty() && team.size() == 1 && team[0] == problem_.lender;
    Bytes lent = 0;
    for (const int card : team) {
      if (arrangement.held[card] == 0 && !only_lends) return;
      const Gpu& gpu = problem_.cards[card].gpu;
      if (gpu.shares_host_memory) lent += arrangement.held[card] + reserves_[card] + gpu.traits.allowance;
    }
    const HostShare share = host.divide(arrangement.host, lent);
    const double on_the_host = problem_.speed.host_seconds(arrangement.host, share.resident, best_.extent.context);
    const std::pair rank(share.shortfall, on_the_host + 1e-9 * static_cast<double>(arrangement.judged_time));
    // A card that only lends makes prompts faster, which is worth having if it costs nothing.
    if (rank > best_rank_ || (rank == best_rank_ && !(only_lends && best_.cards.empty() && !share.pages))) return;

    best_rank_ = rank;
    best_.cards = team;
    best_.arrangement = arrangement;
    best_.lent = lent;
    best_.share = share;
    best_.seconds = on_the_host + 1e-9 * static_cast<double>(arrangement.card_time);
    best_.limits.assign(problem_.cards.size(), 0);
    for (const int card : team) {
      const bool shared = problem_.cards[card].gpu.shares_host_memory;
      best_.limits[card] = reserves_[card] + (shared ? arrangement.held[card] : rooms_[card]);
    }
  }

  const Problem& problem_;
  Bytes budget_;
  bool may_only_lend_;
  Placement best_;
  std::pair<Bytes, double> best_rank_{~Bytes{0}, 0};
  Filling filling_;
  std::vector<Bytes> reserves_;
  std::vector<Bytes> rooms_;  // for stages
};

}  // namespace

Extent extent_of(int context) { return {context, round_up(context, page_tokens)}; }

Placement place(const Problem& problem, Bytes host_budget, Extent extent, bool may_only_lend) {
  return Search(problem, host_budget, extent, may_only_lend).run();
}

Placement place_with_pool(const Problem& problem, Bytes host_budget, int context, bool may_only_lend) {
  Placement best = place(problem, host_budget, extent_of(context), may_only_lend);
  if (!best.fits()) return best;
  const double seconds = best.seconds;
  const std::size_t stages = best.arrangement.taken.size();
  const int least_pages = divide_up(context, page_tokens);
  const int most_pages = std::min(least_pages * problem.wishes.parallel, max_kv_tokens / page_tokens);
  largest_passing(least_pages + 1, most_pages, [&](int pages) {
    Placement wider = place(problem, host_budget, {context, pages * page_tokens}, may_only_lend);
    if (!wider.fits() || wider.seconds > seconds || wider.arrangement.taken.size() < stages) return false;
    best = std::move(wider);
    return true;
  });
  return best;
}

}  // namespace snug::plan
