#include "plan/fit.h"

#include <algorithm>
#include <limits>

#include "backends/cpu/kernels/kernels.h"

namespace snug::plan {
namespace {

using cpu::page_tokens;

// A larger batch is no faster, except that it gives each expert more tokens.
constexpr int dense_batch = 256;
constexpr int expert_batch = 512;
constexpr int least_batch = 16;

}  // namespace

Fit::Fit(const graph::Graph& model, int parallel, int threads) : parallel_(parallel), threads_(threads) {
  const bool experts = std::ranges::any_of(model.weights, [](const auto& weight) { return weight.experts.size() > 1; });
  for (int batch = experts ? expert_batch : dense_batch; batch >= least_batch; batch /= 2) {
    const Plan plan{.parallel = parallel, .batch_tokens = batch};
    choices_.push_back({batch, Needs(model, batch_limits(plan))});
  }
}

Plan Fit::sized(const Choice& choice, int context, int kv_tokens) const {
  Plan plan{.context = context,
            .parallel = parallel_,
            .kv_tokens = round_up(kv_tokens, page_tokens),
            .batch_tokens = choice.batch_tokens,
            .threads = threads_};
  plan.devices.push_back(choice.needs.on_cpu(plan));
  return plan;
}

std::optional<Plan> Fit::at_context(int context, Bytes budget) const {
  const int least_pages = divide_up(context, page_tokens);
  const int most_pages = std::min(least_pages * parallel_, std::numeric_limits<int>::max() / page_tokens);
  for (const Choice& choice : choices_) {
    const auto with = [&](int pages) { return sized(choice, context, pages * page_tokens); };
    const auto fits = [&](int pages) { return with(pages).devices[0].total() <= budget; };
    if (const auto pages = largest_passing(least_pages, most_pages, fits)) return with(*pages);
  }
  return std::nullopt;
}

std::optional<int> Fit::longest_context(int least, int most, Bytes budget, bool full_batch) const {
  const Choice& choice = full_batch ? choices_.front() : choices_.back();
  const auto context_of = [&](int pages) { return std::min(pages * page_tokens, most); };
  const auto fits = [&](int pages) {
    return sized(choice, context_of(pages), context_of(pages)).devices[0].total() <= budget;
  };
  const auto pages = largest_passing(divide_up(least, page_tokens), divide_up(most, page_tokens), fits);
  return pages ? std::optional(context_of(*pages)) : std::nullopt;
}

}  // namespace snug::plan
