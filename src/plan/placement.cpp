#include "plan/placement.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "backends/page_table.h"
#include "plan/search.h"

namespace snug::plan {
namespace {

using backends::page_tokens;

// Having the whole model on cards is worth a batch as small as this.
constexpr int tight_batch = 128;

// Every mix of the fastest few, and then all. Smaller teams come first, and so win a tie.
std::vector<std::vector<int>> teams_of(const std::vector<int>& cards) {
  std::vector<std::vector<int>> teams;
  for (const int card : std::span(cards).first(std::min(cards.size(), few_cards))) {
    const std::size_t count = teams.size();
    teams.push_back({card});
    for (std::size_t team = 0; team < count; ++team) {
      teams.push_back(teams[team]);
      teams.back().push_back(card);
    }
  }
  if (cards.size() > few_cards) teams.push_back(cards);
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
        filling_(problem, extent, best_.capacity, extent.context),
        alone_(problem, budget, false, extent),
        with_cards_(problem, budget, !problem.cards.empty(), extent),
        rooms_(problem.cards.size()),
        reserves_(problem.cards.size()),
        shared_reserves_(problem.cards.size()) {}

  Placement run() && {
    const Arrangement empty(problem_);
    consider({}, empty, false);
    for (const bool tight : {false, true}) {
      for (const std::vector<int>& team : teams_of(reserve_on_all(tight))) {
        if (tight && !equally_fast(team)) continue;
        filling_.fill(empty, team, rooms_, [&](const Arrangement& arrangement) {
          if (!tight || arrangement.host.multiplied() == 0) consider_busy(team, arrangement, tight);
        });
      }
      const int lender = problem_.lender;
      if (!tight && may_only_lend_ && lender >= 0 && rooms_[lender] > 0) consider({lender}, empty, false);
    }
    return std::move(best_);
  }

 private:
  // Scratch is set aside before any stage comes. Like the host's comfort, it takes at most what more memory brings.
  Bytes reserve(int card, Bytes room, bool tight) const {
    const gpu::Traits& traits = problem_.cards[card].gpu.traits;
    const int level = problem_.level_for(tight ? tight_batch : wide_batch, best_.extent);
    const gpu::Footprint& least = problem_.sizes.on_card(traits, 0, false, best_.extent);
    const gpu::Footprint& most = problem_.sizes.on_card(traits, level, !tight && card == problem_.lender, best_.extent);
    const Bytes as_spare = gpu::charged(most.guest_cache_bytes(best_.capacity));
    const Bytes wanted = std::min(most.scratch_bytes(best_.capacity) - as_spare, room / comfort_share);
    return least.spare_kv_bytes(best_.capacity) + std::max(least.scratch_bytes(best_.capacity), wanted);
  }

  // Returns the cards that may then be of use.
  std::vector<int> reserve_on_all(bool tight) {
    std::vector<int> usable;
    for (int index = 0; index < std::ssize(problem_.cards); ++index) {
      const Card& card = problem_.cards[index];
      const Bytes room = left_of(card.budget.bytes, card.gpu.traits.allowance);
      reserves_[index] = reserve(index, room, tight);
      shared_reserves_[index] = reserve(index, budget_, tight);
      rooms_[index] = left_of(room, reserves_[index]);
      if (rooms_[index] > 0 && filling_.can_run_any(index)) usable.push_back(index);
    }
    return usable;
  }

  // Among others, a smaller batch would win merely by letting the fastest card take one layer more.
  bool equally_fast(const std::vector<int>& team) const {
    return std::ranges::all_of(team, [&](int card) {
      const double ratio = problem_.cards[card].gpu.bytes_per_second / problem_.cards[team[0]].gpu.bytes_per_second;
      return std::abs(ratio - 1) < 0.1;  // two of one make never measure the same
    });
  }

  void consider_busy(const std::vector<int>& team, const Arrangement& arrangement, bool tight) {
    busy_.clear();
    std::ranges::copy_if(team, std::back_inserter(busy_), [&](int card) { return arrangement.held[card] > 0; });
    consider(busy_, arrangement, tight);
  }

  // What the cards' own memory takes of the host's budget, since both count against a commit limit. None if that has
  // room for all of their memory.
  std::optional<Bytes> beyond_spare_commit(const std::vector<int>& cards, const Arrangement& arrangement) const {
    const Host& host = problem_.machine.host;
    if (!host.spare_commit) return std::nullopt;
    const Bytes spare = *host.spare_commit + left_of(budget_under(host.available), budget_);
    Bytes most = 0;
    Bytes taken = 0;
    for (const int index : cards) {
      const Card& card = problem_.cards[index];
      if (card.gpu.shares_host_memory) continue;
      most += card.budget.bytes;
      taken += arrangement.held[index] + reserves_[index] + card.gpu.traits.allowance;
    }
    return most <= spare ? std::nullopt : std::optional(left_of(taken, spare));
  }

  void consider(const std::vector<int>& cards, const Arrangement& arrangement, bool tight) {
    const std::optional<Bytes> committed = beyond_spare_commit(cards, arrangement);
    Bytes drivers = 0;
    Bytes lent = committed.value_or(0);
    for (const int card : cards) {
      const Gpu& gpu = problem_.cards[card].gpu;
      drivers += gpu.traits.host_allowance;
      if (gpu.shares_host_memory) lent += arrangement.held[card] + shared_reserves_[card] + gpu.traits.allowance;
    }
    const HostShare share = (cards.empty() ? alone_ : with_cards_).divide(arrangement.host, drivers + lent);
    const double on_the_host = problem_.speed.host_seconds(arrangement.host, share.resident, best_.extent.context);
    const std::pair rank(share.shortfall, on_the_host + 1e-9 * static_cast<double>(arrangement.judged_time));
    // A card that only lends makes prompts faster, which is worth having if it costs nothing.
    const bool wins_tie = !cards.empty() && arrangement.taken.empty() && best_.cards.empty() && !share.pages;
    if (rank > best_rank_ || (rank == best_rank_ && !wins_tie)) return;

    best_rank_ = rank;
    best_.cards = cards;
    best_.arrangement = arrangement;
    best_.tight = tight;
    best_.drivers = drivers;
    best_.lent = lent;
    best_.share = share;
    best_.seconds = on_the_host + 1e-9 * static_cast<double>(arrangement.card_time);
    best_.limits.assign(problem_.cards.size(), 0);
    for (const int card : cards) {
      const bool shares = problem_.cards[card].gpu.shares_host_memory;
      best_.limits[card] = (committed && !shares ? arrangement.held[card] : rooms_[card]) + reserves_[card];
      if (!shares) continue;
      best_.limits[card] = std::min(best_.limits[card], arrangement.held[card] + shared_reserves_[card]);
    }
  }

  const Problem& problem_;
  Bytes budget_;
  bool may_only_lend_;
  Placement best_;
  std::pair<Bytes, double> best_rank_{~Bytes{0}, 0};
  Filling filling_;
  HostRoom alone_;
  HostRoom with_cards_;
  std::vector<Bytes> rooms_;            // of each card, for stages
  std::vector<Bytes> reserves_;         // beside those
  std::vector<Bytes> shared_reserves_;  // what the host sets aside for that, if the card shares its memory
  std::vector<int> busy_;
};

}  // namespace

Extent extent_of(int context) { return {context, round_up(context, page_tokens)}; }

Placement place(const Problem& problem, Bytes host_budget, Extent extent, bool may_only_lend) {
  return Search(problem, host_budget, extent, may_only_lend).run();
}

Placement place_with_pool(const Problem& problem, Bytes host_budget, int context, bool may_only_lend) {
  Placement best = place(problem, host_budget, extent_of(context), may_only_lend);
  if (!best.fits()) return best;
  const Placement alone = best;
  const int least_pages = backends::pages_for(context);
  const int most_pages = std::min(least_pages * problem.wishes.parallel, problem.wishes.most_kv_tokens / page_tokens);
  largest_passing(least_pages + 1, most_pages, [&](int pages) {
    Placement wider = place(problem, host_budget, {context, pages * page_tokens}, may_only_lend);
    if (!wider.fits() || wider.seconds != alone.seconds || wider.cards.size() < alone.cards.size()) return false;
    if (wider.tight && !alone.tight) return false;
    best = std::move(wider);
    return true;
  });
  return best;
}

}  // namespace snug::plan
