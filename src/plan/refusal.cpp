#include "plan/refusal.h"

#include <fmt/core.h>

#include <algorithm>

#include "backends/page_table.h"
#include "plan/editions.h"
#include "plan/fit.h"
#include "plan/search.h"

namespace snug::plan {
namespace {

using backends::page_tokens;

bool accepted(const Problem& problem, Bytes budget, int context) {
  const Placement placement = place(problem, budget, extent_of(context));
  return placement.fits() && fast_enough(placement.share.pages, 1 / placement.seconds, problem.wishes);
}

std::string in_words(double parameters) {
  return parameters >= 1e9 ? fmt::format("{:.1f} billion", parameters / 1e9)
                           : fmt::format("{:.0f} million", parameters / 1e6);
}

std::optional<std::string> smaller_cache(const Problem& problem, Bytes budget, int context) {
  if (problem.wishes.kv_type != gguf::Type::f16 || !can_cache_in(problem.model, gguf::Type::q8_0)) return std::nullopt;
  Wishes wishes = problem.wishes;
  wishes.kv_type = gguf::Type::q8_0;
  if (!accepted(Problem(problem.model, problem.machine, wishes), budget, context)) return std::nullopt;
  return "Use a KV cache of half the size, which is a little less exact: --kv-type q8_0.";
}

std::optional<std::string> one_sequence(const Problem& problem, Bytes budget, int context) {
  if (problem.wishes.parallel == 1) return std::nullopt;
  Wishes wishes = problem.wishes;
  wishes.parallel = 1;
  if (!accepted(Problem(problem.model, problem.machine, wishes), budget, context)) return std::nullopt;
  return "Run one sequence at a time: --parallel 1.";
}

// One that would stay in memory. `overhead` is what a model of any size needs, and `rest` is all else but weights.
std::optional<std::string> smaller_model(const Sizes& sizes, Bytes memory, Bytes overhead, Bytes rest) {
  const double parameters = sizes.parameters();
  // The cache and the scratch shrink with the model.
  const double share =
      static_cast<double>(left_of(memory, overhead)) / static_cast<double>(sizes.whole().weights() + rest);
  if (parameters * share < 50e6 || share >= 1) return std::nullopt;
  return fmt::format("Use a model of up to about {} parameters at this quantisation; this one has {}.",
                     in_words(parameters * share), in_words(parameters));
}

// The --memory of which a model gets `share`.
Bytes flag_leaving(Bytes share, const Wishes& wishes) {
  Bytes flag = round_up(share + wishes.for_server, MiB);
  while (wishes.for_server > 0 && flag < share + wishes.for_server + room_to_grow(flag)) flag += MiB;
  return flag;
}

// `enough` is a budget under which nothing is paged.
std::string more_memory(const Problem& problem, Bytes enough, int context) {
  const Bytes step = std::max(MiB, enough / 1024);
  const auto spared = largest_passing(1, static_cast<int>(enough / step),
                                      [&](int steps) { return accepted(problem, enough - steps * step, context); });
  const Bytes needed = enough - spared.value_or(0) * step;
  const Bytes share = limit_covering(needed, budget_under_flag);
  const Bytes flag = flag_leaving(share, problem.wishes);
  const Bytes free = limit_covering(needed);

  const Host& host = problem.machine.host;
  if (budget_under(host.available) >= needed) return fmt::format("Raise the limit: --memory {}M.", flag / MiB);
  if (free > host.memory) return fmt::format("Use a machine with {} of memory free.", format_bytes(free));
  const bool flag_too = problem.wishes.memory.value_or(share) < share;
  return fmt::format("Make {} more memory available{}.", format_bytes(left_of(free, host.available)),
                     flag_too ? fmt::format(", and pass --memory {}M", flag / MiB) : "");
}

}  // namespace

std::optional<std::string> shorter_context(int context, const std::function<bool(int)>& serves) {
  const auto pages =
      largest_passing(1, (context - 1) / page_tokens, [&](int count) { return serves(count * page_tokens); });
  if (!pages) return std::nullopt;
  return fmt::format("Use a shorter context: --ctx {}.", *pages * page_tokens);
}

Refusal refuse(const Problem& problem, const Budget& budget, int context) {
  const Placement best = place(problem, budget.bytes, extent_of(context), false);
  const HostRoom host(problem, budget.bytes, !best.cards.empty(), best.extent);
  const Load& load = best.arrangement.host;
  const Bytes resident = host.resident_budget(load, best.for_cards());
  Bytes on_cards = 0;
  for (const int card : best.cards) on_cards += best.arrangement.held[card];
  const std::string beside = on_cards == 0 ? "" : fmt::format(", beside {} on GPUs", format_bytes(on_cards));
  const std::string kv = format_bytes(host.kv(load, context));

  Refusal refusal{.needed = best.fits() ? resident : budget.bytes + best.share.shortfall, .available = budget.bytes};
  std::string there = format_bytes(budget.bytes) + " is available";
  if (format_bytes(refusal.needed) == format_bytes(budget.bytes)) {
    there += fmt::format(" ({} too little)", format_bytes(left_of(refusal.needed, budget.bytes)));
  }
  there += ", limited by " + budget.limited_by;
  if (best.fits()) {
    refusal.tokens_per_second = 1 / best.seconds;
    refusal.reason = fmt::format(
        "The model needs {} for a context of {} tokens ({} of weights, {} of KV cache{}), and {}. Reading the rest "
        "from disk at {:.2g} GB/s would give {:.2g} tokens a second, and --min-speed is {}.",
        format_bytes(resident), context, format_bytes(load.weights()), kv, beside, there,
        problem.speed.disk_bytes_per_second() / 1e9, refusal.tokens_per_second, problem.wishes.min_speed);
  } else {
    refusal.reason = fmt::format(
        "Even with its weights on disk, the model needs {} for a context of {} tokens ({} of KV cache{}), and {}.",
        format_bytes(refusal.needed), context, kv, beside, there);
  }

  const auto suggest = [&](std::optional<std::string> sentence) {
    if (sentence) refusal.suggestions.push_back(*std::move(sentence));
  };
  const Bytes overhead = host.budget_for(0, best.drivers);
  if (const Bytes memory = problem.wishes.memory.value_or(MiB); memory < MiB) {
    suggest(fmt::format("Add a unit, such as G or M: the limit was read as {} bytes.", memory));
  }
  suggest(shorter_context(context, [&](int tokens) { return accepted(problem, budget.bytes, tokens); }));
  suggest(smaller_cache(problem, budget.bytes, context));
  suggest(one_sequence(problem, budget.bytes, context));
  const Bytes rest =
      resident - overhead - load.weights() + left_of(host.kv(problem.sizes.whole(), context), host.kv(load, context));
  // Only a clearly smaller one can be another quantisation.
  const Bytes weights = problem.sizes.whole().weights();
  refusal.weights_room = std::min(left_of(budget.bytes + on_cards, overhead + rest), weights - weights / 32);
  const std::vector<Edition> editions = usual_editions(problem.model);
  const Edition* edition = largest_within(editions, refusal.weights_room);
  if (edition != nullptr) suggest(suggest_estimate(*edition));
  if (edition == nullptr || edition->coarse) {
    suggest(smaller_model(problem.sizes, budget.bytes + on_cards, overhead, rest));
  }
  // No card is needed for this much, and its comfort leaves the weights alone.
  const HostRoom alone(problem, 0, false, best.extent);
  const Load& whole = problem.sizes.whole();
  const Bytes enough =
      alone.least_ledger(whole) + whole.weights() + alone.comfort(alone.resident_level(), resident_ring_slots);
  suggest(more_memory(problem, alone.budget_for(enough, 0), context));
  if (best.fits()) suggest(run_from_disk);
  return refusal;
}

}  // namespace snug::plan
