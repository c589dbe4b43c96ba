#include "plan/alternatives.h"

#include <fmt/core.h>

#include <algorithm>
#include <bit>

#include "plan/fit.h"
#include "plan/spread.h"

namespace snug::plan {
namespace {

constexpr double least_gain = 1.05;
constexpr int least_context = 512;

// The share of its first speed that a comfortable context keeps when full.
constexpr double comfortable_share = 0.5;

// The longest power of two that is comfortable.
std::optional<Plan> shorter(const Problem& problem, const Budget& budget, const Plan& plan) {
  std::optional<Plan> result;
  int context = static_cast<int>(std::bit_floor(static_cast<unsigned>(plan.context) * 2 / 3));
  for (; context >= least_context; context /= 2) {
    result = fit(problem, budget, context, false);
    if (result && result->tokens_per_second >= comfortable_share * result->start_tokens_per_second) break;
  }
  return result ? fit(problem, budget, result->context) : std::nullopt;
}

}  // namespace

std::vector<Alternative> alternatives(const graph::Graph& model, const Machine& machine, const Wishes& wishes,
                                      const Plan& plan) {
  if (model.purpose != graph::Purpose::answers || is_spread(plan)) return {};
  const Budget budget = host_budget(machine.host, wishes.memory);
  Wishes same = wishes;
  if (plan.draft_batch_tokens == 0) same.draft = nullptr;

  std::vector<Alternative> result;
  const auto offer = [&](std::optional<Plan> other, const char* flags) {
    if (!other || other->tokens_per_second < least_gain * plan.tokens_per_second) return;
    result.push_back({fmt::format("--ctx {}{}", other->context, flags), *std::move(other)});
  };
  offer(shorter(Problem(model, machine, same), budget, plan), "");
  if (wishes.kv_type == gguf::Type::f16 && can_cache_in(model, gguf::Type::q8_0)) {
    same.kv_type = gguf::Type::q8_0;
    offer(fit(Problem(model, machine, same), budget, plan.context), " --kv-type q8_0");
  }
  return result;
}

}  // namespace snug::plan
