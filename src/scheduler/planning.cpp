#include "scheduler/planning.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "plan/search.h"
#include "plan/spread.h"

namespace snug::scheduler {
namespace {

constexpr int least_context = 256;  // of a restart that has to shorten it

std::string describe(const plan::Refusal& refusal) {
  std::string text = refusal.reason;
  for (const std::string& suggestion : refusal.suggestions) text += "\n  - " + suggestion;
  return text;
}

std::optional<plan::Plan> try_plan(const graph::Graph& model, const plan::Machine& machine,
                                   const plan::Wishes& wishes) {
  auto outcome = plan::make_plan(model, machine, wishes);
  auto* plan = std::get_if<plan::Plan>(&outcome);
  return plan != nullptr ? std::optional(std::move(*plan)) : std::nullopt;
}

struct Candidate {
  plan::Wishes wishes;
  std::optional<plan::Plan> plan;
};

// `contexts` has the longest first.
Candidate longest(const graph::Graph& model, const plan::Machine& machine, plan::Wishes wishes, int parallel,
                  const std::vector<int>& contexts) {
  wishes.parallel = parallel;
  wishes.context.reset();
  Candidate unasked{wishes, try_plan(model, machine, wishes)};
  for (const int context : contexts) {
    if (unasked.plan && context <= unasked.plan->context) break;
    wishes.context = context;
    if (std::optional<plan::Plan> plan = try_plan(model, machine, wishes)) return {std::move(wishes), std::move(plan)};
  }
  return unasked;
}

bool costs_little(const plan::Plan& plan, const plan::Plan& alone, const std::vector<int>& contexts) {
  const auto is_lost = [&](int context) { return context > plan.context && context <= alone.context; };
  return std::ranges::none_of(contexts, is_lost) && plan.context >= alone.context / 4 * 3 &&
         plan.start_tokens_per_second >= 0.95 * alone.start_tokens_per_second &&
         plan.batch_tokens >= alone.batch_tokens / 2;
}

void tell_of_losses(const plan::Plan& before, const plan::Plan& after, const Warn& warn) {
  if (after.context < before.context) {
    warn(fmt::format("the context is shortened from {} to {} tokens, for lack of memory", before.context,
                     after.context));
  }
  if (before.draft_batch_tokens > 0 && after.draft_batch_tokens == 0)
    warn("the draft model is left out, for lack of memory");
  if (before.images && !after.images) warn("images are left out, for lack of memory");
  for (const std::string& note : plan::notes_on_hosts(after)) warn(note);
}

}  // namespace

Refused::Refused(const plan::Refusal& refusal)
    : Error(Failure::memory, describe(refusal)), refusal_(std::make_shared<plan::Refusal>(refusal)) {}

plan::Wishes wishes_for_serving(const graph::Graph& model, const plan::Machine& machine, plan::Wishes wishes,
                                std::optional<int> parallel, std::vector<int> contexts) {
  std::ranges::sort(contexts, std::greater());
  contexts.erase(std::unique(contexts.begin(), contexts.end()), contexts.end());
  Candidate first = longest(model, machine, std::move(wishes), parallel.value_or(1), contexts);
  for (int sequences = default_parallel; !parallel && first.plan && sequences > 1; sequences /= 2) {
    Candidate wider = longest(model, machine, first.wishes, sequences, contexts);
    if (wider.plan && costs_little(*wider.plan, *first.plan, contexts)) return std::move(wider.wishes);
  }
  return std::move(first.wishes);
}

// One that is written again would never run out.
void Replanner::remember_new(const Ceilings& ceilings) {
  if (ceilings.host && ceilings.host != remembered_.host) remember_host_ceiling(files_, *ceilings.host);
  for (const plan::Gpu& card : cards_) {
    const auto found = ceilings.cards.find(card.id);
    if (found != ceilings.cards.end() && found->second != remembered_.cards[card.id]) {
      remember_ceiling(files_, card, found->second);
    }
  }
  remembered_ = ceilings;
}

plan::Plan Replanner::plan(const Ceilings& ceilings, const Sharing& sharing, const Warn& warn) {
  remember_new(ceilings);
  plan::Wishes wishes = wishes_;
  wishes.min_speed = 0;
  const auto attempt = [&](int context) {
    wishes.context = context;
    try {
      return plan_for_this_machine(*model_, files_, wishes, ceilings, {}, sharing);
    } catch (const Error& error) {
      if (error.failure() != Failure::usage) throw;
    }
    // The wishes were sound at first, so a card that they count on has gone.
    wishes.devices.emplace();
    wishes.gpu_memory.clear();
    return plan_for_this_machine(*model_, files_, wishes, ceilings, {}, sharing);
  };
  Planned planned = attempt(latest_.context);
  if (std::holds_alternative<plan::Refusal>(planned.outcome) && !wishes_.context) {
    const auto fitting = plan::largest_passing(least_context, latest_.context, [&](int context) {
      wishes.context = context;
      return try_plan(*model_, planned.machine, wishes).has_value();
    });
    // A little under it, since the machine is read once more.
    if (fitting) planned = attempt(*fitting - *fitting / 32);
  }
  if (const auto* refusal = std::get_if<plan::Refusal>(&planned.outcome)) throw Refused(*refusal);
  const plan::Plan before = std::exchange(latest_, std::get<plan::Plan>(std::move(planned.outcome)));
  tell_of_losses(before, latest_, warn);
  return latest_;
}

}  // namespace snug::scheduler
