#include "plan/problem.h"

#include <algorithm>

#include "graph/vision.h"
#include "plan/needs.h"

namespace snug::plan {

Problem::Problem(const graph::Graph& graph, const Machine& given_machine, const Wishes& given_wishes)
    : model(graph),
      machine(given_machine),
      wishes(given_wishes),
      threads(wishes.threads.value_or(std::clamp(machine.host.cores, 1, max_threads))),
      sizes(model, wishes),
      speed(sizes, machine, threads),
      cards(choose_cards(machine, wishes)) {
  if (model.vision && wishes.images) {
    for_images = image_bytes(*model.vision);
    if (model.vision->seen_whole) causal_level = sizes.level_for(model.vision->most_tokens);
  }
  if (wishes.least_batch_tokens > 0) causal_level = std::max(causal_level, sizes.level_for(wishes.least_batch_tokens));
  for (int card = 0; card < std::ssize(cards); ++card) {
    const std::optional<int> tokens = speed.borrowing_tokens(cards[card].gpu);
    if (!tokens || *tokens > wide_batch || (lender >= 0 && *tokens >= borrowing_tokens)) continue;
    lender = card;
    borrowing_tokens = *tokens;
  }
}

int Problem::level_for(int batch_tokens, Extent extent) const {
  const int tokens = std::min(batch_tokens, std::min(extent.context, batch_tokens) * wishes.parallel);
  return std::max(sizes.level_for(tokens), least_level(extent));
}

}  // namespace snug::plan
