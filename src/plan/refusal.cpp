#include "plan/refusal.h"

#include <fmt/core.h>

#include <array>

namespace snug::plan {
namespace {

struct Mix {
  const char* name;
  double bits;  // for each weight, in published files, rounded up
};

constexpr std::array mixes = {Mix{"Q8_0", 8.6},   Mix{"Q6_K", 6.7},   Mix{"Q5_K_M", 5.9}, Mix{"Q4_K_M", 5.1},
                              Mix{"IQ4_XS", 4.6}, Mix{"Q3_K_M", 4.1}, Mix{"Q2_K", 3.3}};

double count_parameters(const graph::Graph& model) {
  double count = 0;
  for (const graph::Weight& weight : model.weights) {
    count += static_cast<double>(weight.rows) * weight.columns * static_cast<double>(weight.experts.size());
  }
  return count;
}

std::string in_words(double parameters) {
  return parameters >= 1e9 ? fmt::format("{:.1f} billion", parameters / 1e9)
                           : fmt::format("{:.0f} million", parameters / 1e6);
}

std::optional<std::string> smaller_weights(const graph::Graph& model, const DevicePlan& needs, Bytes budget) {
  const double parameters = count_parameters(model);
  const double room = static_cast<double>(budget) - static_cast<double>(needs.total() - needs.weights);
  for (const Mix& mix : mixes) {
    const double bytes = parameters * mix.bits / 8;
    if (bytes <= room)
      return fmt::format("Use the same model in {}, at about {}.", mix.name, format_bytes(static_cast<Bytes>(bytes)));
  }
  // The cache and the scratch shrink with the model.
  const double share = (static_cast<double>(budget) - static_cast<double>(needs.overhead)) /
                       static_cast<double>(needs.total() - needs.overhead);
  if (parameters * share < 50e6) return std::nullopt;
  return fmt::format("Use a model of up to about {} parameters at this quantisation; this one has {}.",
                     in_words(parameters * share), in_words(parameters));
}

std::string more_memory(const Host& host, const Wishes& wishes, Bytes needed) {
  const Bytes limit = limit_covering(needed);
  if (limit <= host.available) return fmt::format("Raise the limit: --memory {}M.", limit / MiB);
  if (limit > host.memory) return fmt::format("Use a machine with {} of memory free.", format_bytes(limit));
  return fmt::format("Make {} more memory available{}.", format_bytes(limit - host.available),
                     wishes.memory.value_or(limit) < limit ? fmt::format(", and pass --memory {}M", limit / MiB) : "");
}

}  // namespace

Refusal refuse(const graph::Graph& model, const Host& host, const Wishes& wishes, const Fit& fit, int context,
               const Budget& budget) {
  const DevicePlan needs = fit.least(context);
  Refusal refusal{.needed = needs.total(), .available = budget.bytes};
  refusal.reason = fmt::format(
      "The model needs {} for a context of {} tokens ({} of weights, {} of KV cache), and {} is available, limited by "
      "{}.",
      format_bytes(needs.total()), context, format_bytes(needs.weights), format_bytes(needs.kv),
      format_bytes(budget.bytes), budget.limited_by);

  if (const auto shorter = fit.longest_context(1, context, budget.bytes, false)) {
    refusal.suggestions.push_back(fmt::format("Use a shorter context: --ctx {}.", *shorter));
  }
  if (wishes.parallel > 1 && Fit(model, 1, wishes.threads.value_or(host.cores)).at_context(context, budget.bytes)) {
    refusal.suggestions.emplace_back("Run one sequence at a time: --parallel 1.");
  }
  if (auto smaller = smaller_weights(model, needs, budget.bytes)) refusal.suggestions.push_back(*std::move(smaller));
  refusal.suggestions.push_back(more_memory(host, wishes, needs.total()));
  return refusal;
}

}  // namespace snug::plan
