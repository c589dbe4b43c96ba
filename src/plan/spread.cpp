#include "plan/spread.h"

#include <algorithm>
#include <cmath>
#include <deque>

#include "backends/page_table.h"
#include "base/error.h"
#include "plan/fit.h"
#include "plan/needs.h"
#include "plan/refusal.h"
#include "plan/search.h"
#include "plan/team.h"

namespace snug::plan {
namespace {

// Without a wish, the model is cut for a context like this, and then gets the longest that those cuts allow.
constexpr int cutting_context = 2048;

// What reading a share's weights once costs, in a prompt's tokens.
constexpr int overhead_in_memory = 16;  // from 4 with AVX2 to 24 with AMX, and too little is the worse error
constexpr int overhead_on_cards = 64;
constexpr int overhead_on_disk = 1024;

std::string name_of(const Member& member) { return member.peer != nullptr ? member.peer->contact.name : "this host"; }

std::string leaving_out(const LeftOut& host) { return fmt::format("{} is left out: {}", host.name, host.reason); }

void mention(const std::vector<LeftOut>& left_out, Refusal& refusal) {
  for (const LeftOut& host : left_out) refusal.reason += fmt::format(" The host {}.", leaving_out(host));
}

std::variant<Plan, Refusal> plan_alone(const graph::Graph& model, const Machine& machine, const Wishes& wishes,
                                       std::vector<LeftOut> left_out) {
  std::variant<Plan, Refusal> outcome = make_plan(model, {machine.host, machine.disk, machine.gpus}, wishes);
  if (auto* refusal = std::get_if<Refusal>(&outcome)) {
    mention(left_out, *refusal);
  } else {
    std::get<Plan>(outcome).spread =
        std::make_shared<Spread>(Spread{.own = {0, model.layers}, .left_out = std::move(left_out)});
  }
  return outcome;
}

// Gives the members plans that agree on the context, the pool of pages and the parcels.
class Spreading {
 public:
  Spreading(const graph::Graph& model, const Site& own, const Wishes& wishes, Team team)
      : model_(model), own_(own), wishes_(wishes), team_(std::move(team)) {
    for (Member& member : team_.members) {
      member.wishes.min_speed = 0;
      puzzles_.emplace_back(model, member);
      hops_ += hop_seconds(model, member);
    }
  }

  std::variant<Plan, Refusal> run() && {
    const int context = wishes_.context || !team_.fits ? team_.context : default_context();
    if (!plan_all(context, max_kv_tokens)) return refuse(context);
    const auto [least, most] = std::ranges::minmax_element(plans_, {}, &Plan::kv_tokens);
    if (least->kv_tokens < most->kv_tokens && !plan_all(context, least->kv_tokens)) return refuse(context);
    Plan plan = joined();
    if (!fast_enough(plan.pages, plan.tokens_per_second, wishes_)) return refuse(context);
    return plan;
  }

 private:
  bool plan_all(int context, int most_kv_tokens) {
    plans_.clear();
    for (SharePuzzle& puzzle : puzzles_) {
      puzzle.wishes.context = context;
      puzzle.wishes.most_kv_tokens = most_kv_tokens;
      std::variant<Plan, Refusal> outcome = make_plan(puzzle.graph, puzzle.machine, puzzle.wishes);
      if (std::holds_alternative<Refusal>(outcome)) return false;
      plans_.push_back(std::get<Plan>(std::move(outcome)));
      // The leader comes last, and hands out the pages.
      most_kv_tokens = std::min(most_kv_tokens, plans_.back().kv_tokens);
    }
    return true;
  }

  // With the context full; 0 if it does not fit.
  double speed_at(int context) const {
    double seconds = hops_;
    for (const SharePuzzle& puzzle : puzzles_) {
      const Placement placement = place(puzzle.problem, puzzle.budget.bytes, extent_of(context));
      if (!placement.fits()) return 0;
      seconds += placement.seconds;
    }
    return 1 / seconds;
  }

  bool serves(int context) const {
    const double speed = speed_at(context);
    return speed > 0 && speed >= wishes_.min_speed;
  }

  int default_context() const {
    using backends::page_tokens;
    int most = max_context;
    for (const SharePuzzle& puzzle : puzzles_) {
      const std::variant<Plan, Refusal> outcome = make_plan(puzzle.graph, puzzle.machine, puzzle.wishes);
      if (const auto* plan = std::get_if<Plan>(&outcome)) most = std::min(most, plan->context);
    }
    const int least = std::min(least_default_context, most);
    const auto context_of = [&](int pages) { return std::min(pages * page_tokens, most); };
    const auto pages = largest_passing(backends::pages_for(least), backends::pages_for(most),
                                       [&](int count) { return serves(context_of(count)); });
    return pages ? context_of(*pages) : least;
  }

  int overhead_tokens(std::size_t index) const {
    if (plans_[index].devices.back().start.weights > 0 && plans_[index].pages) return overhead_on_disk;
    const int of_dense = layers_on_cards(plans_[index]) > 0 ? overhead_on_cards : overhead_in_memory;
    return static_cast<int>(of_dense / puzzles_[index].problem.sizes.used_experts_share());
  }

  Plan joined() {
    Spread spread{.own = team_.members.back().layers,
                  .pass_tokens = most_causal_batch,
                  .parcel_tokens = std::max(usual_parcel_tokens, team_.members.front().wishes.least_batch_tokens),
                  .left_out = team_.left_out,
                  .hosts = wishes_.hosts};
    double at_start = hops_;
    double when_full = hops_;
    double slowest = 0;
    for (std::size_t index = 0; index < plans_.size(); ++index) {
      const Member& member = team_.members[index];
      Plan& plan = plans_[index];
      plan.devices.front().budget += member.allowance;
      plan.devices.front().overhead += member.allowance;
      plan.rope_context = wishes_.context.value_or(model_.trained_context);
      at_start += 1 / plan.start_tokens_per_second;
      when_full += 1 / plan.tokens_per_second;
      slowest = std::max(slowest, 1 / plan.start_tokens_per_second);
      spread.parcel_tokens = std::min(spread.parcel_tokens, plan.batch_tokens);
      spread.overhead_tokens = std::max(spread.overhead_tokens, overhead_tokens(index));
      if (member.peer == nullptr) continue;
      const bool beside = !own_.system.empty() && member.peer->site.system == own_.system;
      spread.shares.push_back({member.peer->contact, member.peer->link, beside, member.layers, member.machine,
                               puzzles_[index].wishes, plan});
    }
    // With more, they would queue at the slowest host, which reads its weights once for each.
    spread.groups = std::clamp(static_cast<int>(std::lround(at_start / slowest)), 1, static_cast<int>(plans_.size()));

    Plan plan = plans_.back();
    plan.draft_tokens = std::min(plan.draft_tokens, spread.parcel_tokens - 1);
    plan.start_tokens_per_second = 1 / at_start;
    plan.tokens_per_second = 1 / when_full;
    plan.pages = std::ranges::any_of(plans_, &Plan::pages);
    for (const Share& share : spread.shares) {
      for (const std::string& warning : share.plan.warnings) {
        if (std::ranges::count(plan.warnings, warning) > 0) continue;
        plan.warnings.push_back(fmt::format("on {}, {}", share.contact.name, warning));
      }
    }
    plan.spread = std::make_shared<Spread>(std::move(spread));
    return plan;
  }

  Refusal refuse(int context) const {
    Refusal refusal{.tokens_per_second = speed_at(context)};
    std::string budgets;
    for (std::size_t index = 0; index < puzzles_.size(); ++index) {
      const auto& [graph, machine, wishes, budget, problem] = puzzles_[index];
      const Placement best = place(problem, budget.bytes, extent_of(context), false);
      const HostRoom host(problem, budget.bytes, !best.cards.empty(), best.extent);
      const Bytes allowance = team_.members[index].allowance;
      refusal.needed += allowance + host.resident_budget(best.arrangement.host, best.for_cards());
      refusal.available += allowance + budget.bytes;
      budgets += fmt::format("{}{} on {}, limited by {}", index == 0 ? "" : "; ",
                             format_bytes(allowance + budget.bytes), name_of(team_.members[index]), budget.limited_by);
    }
    refusal.reason =
        fmt::format("On {} hosts the model needs {} for a context of {} tokens, and {} is available: {}. ",
                    puzzles_.size(), format_bytes(refusal.needed), context, format_bytes(refusal.available), budgets);
    refusal.reason += refusal.tokens_per_second > 0
                          ? fmt::format(
                                "Reading the rest from disk would give {:.2g} tokens a second, and "
                                "--min-speed is {}.",
                                refusal.tokens_per_second, wishes_.min_speed)
                          : "That is too little even with its weights on disk.";
    mention(team_.left_out, refusal);

    if (const auto shorter = shorter_context(context, [&](int tokens) { return serves(tokens); })) {
      refusal.suggestions.push_back(*shorter);
    }
    if (const Bytes missing = left_of(refusal.needed, refusal.available); missing > 0) {
      refusal.suggestions.push_back(fmt::format("Add hosts, or memory: about {} more.", format_bytes(missing)));
    }
    if (refusal.tokens_per_second > 0) refusal.suggestions.emplace_back(run_from_disk);
    return refusal;
  }

  const graph::Graph& model_;
  const Site& own_;
  const Wishes& wishes_;
  Team team_;
  std::deque<SharePuzzle> puzzles_;
  double hops_ = 0;  // seconds, for a token's row to go round
  std::vector<Plan> plans_;
};

}  // namespace

std::variant<Plan, Refusal> spread_plan(const graph::Graph& model, const Machine& machine, const Wishes& wishes) {
  if (!graph::can_be_cut(model)) {
    std::vector<LeftOut> left_out = machine.peers->absent;
    for (const Peer& peer : machine.peers->others) left_out.push_back({peer.contact.name, "this model cannot be cut"});
    return plan_alone(model, machine, wishes, std::move(left_out));
  }
  const auto team_for = [&](int context) {
    return choose_team(model, machine, wishes, wishes.context.value_or(std::min(context, model.trained_context)));
  };
  Team team = team_for(cutting_context);
  if (!team.fits && !wishes.context) team = team_for(least_default_context);
  if (team.members.size() == 1) return plan_alone(model, machine, wishes, std::move(team.left_out));
  return Spreading(model, machine.peers->own, wishes, std::move(team)).run();
}

Plan plan_share_again(const graph::Graph& model, const Share& share) {
  Member member{.machine = share.machine, .wishes = share.wishes, .layers = share.layers};
  member.wishes.least_batch_tokens = share.plan.batch_tokens;
  const SharePuzzle puzzle(model, member);
  std::variant<Plan, Refusal> outcome = make_plan(puzzle.graph, puzzle.machine, puzzle.wishes);
  if (const auto* refusal = std::get_if<Refusal>(&outcome)) fail(Failure::memory, "{}", refusal->reason);
  Plan plan = std::get<Plan>(std::move(outcome));
  if (plan.kv_tokens < share.plan.kv_tokens) fail(Failure::memory, "it has no room for its part of the KV cache");
  plan.rope_context = share.plan.rope_context;
  return plan;
}

std::string layers_in_words(graph::Layers layers) {
  if (layers.count() == 1) return fmt::format("layer {}", layers.end);
  return fmt::format("layers {} to {}", layers.first + 1, layers.end);
}

std::vector<std::string> notes_on_hosts(const Plan& plan) {
  std::vector<std::string> notes;
  if (!plan.spread) return notes;
  for (const LeftOut& host : plan.spread->left_out) notes.push_back(leaving_out(host));
  if (!is_spread(plan)) return notes;
  std::string shares = "the model is spread:";
  for (const Share& share : plan.spread->shares) {
    shares += fmt::format(" {} on {},", layers_in_words(share.layers), share.contact.name);
  }
  notes.push_back(fmt::format("{} and {} on this host", shares, layers_in_words(plan.spread->own)));
  return notes;
}

}  // namespace snug::plan
