#include "plan/plan.h"

#include <algorithm>

#include "base/error.h"
#include "plan/budget.h"
#include "plan/fit.h"
#include "plan/refusal.h"
#include "plan/speed.h"

namespace snug::plan {
namespace {

// Unasked, snug offers no shorter context than this: it would hardly hold a question and its answer.
constexpr int least_default_context = 256;

// Up to here, a longer context is worth slower prompts.
constexpr int everyday_context = 2048;

void check_range(const char* flag, std::optional<int> value, int most) {
  if (value && (*value < 1 || *value > most))
    fail(Failure::usage, "{} is {}, and must be from 1 to {}", flag, *value, most);
}

void check(const graph::Graph& model, const Wishes& wishes) {
  check_range("--ctx", wishes.context, max_context);
  check_range("--parallel", wishes.parallel, max_parallel);
  check_range("--threads", wishes.threads, max_threads);
  if (!(wishes.min_speed >= 0)) fail(Failure::usage, "--min-speed is {}, and must be 0 or more", wishes.min_speed);
  if (model.learned_positions && wishes.context > model.trained_context) {
    fail(Failure::usage, "--ctx is {}, but this model knows only {} positions", *wishes.context, model.trained_context);
  }
}

Budget host_budget(const Host& host, const Wishes& wishes) {
  if (wishes.memory && *wishes.memory <= host.available) return {budget_under(*wishes.memory), "--memory"};
  return {budget_under(host.available), host.limited_by};
}

int default_context(const graph::Graph& model, const Wishes& wishes, const Fit& fit, const Speed& speed, Bytes budget) {
  const int least = std::min(least_default_context, model.trained_context);
  const auto fast_enough = [&](int context) { return speed.tokens_per_second(context) >= wishes.min_speed; };
  const int most = largest_passing(least, model.trained_context, fast_enough).value_or(least);
  return std::max(fit.longest_context(least, most, budget, true).value_or(least),
                  fit.longest_context(least, std::min(most, everyday_context), budget, false).value_or(least));
}

std::vector<std::string> warnings_about(const Plan& plan, const graph::Graph& model, const Machine& machine,
                                        const Wishes& wishes) {
  std::vector<std::string> warnings;
  if (plan.context > model.trained_context) {
    warnings.push_back(fmt::format("the model was trained on {} tokens of context, and may answer badly past them",
                                   model.trained_context));
  }
  if (plan.tokens_per_second < wishes.min_speed) {
    warnings.push_back(
        fmt::format("{:.3g} tokens a second are predicted with the context full, which is under --min-speed",
                    plan.tokens_per_second));
  }
  if (!machine.gpus.empty()) warnings.emplace_back("this build runs on the CPU alone, so the plan leaves out the GPUs");
  return warnings;
}

}  // namespace

std::variant<Plan, Refusal> make_plan(const graph::Graph& model, const Machine& machine, const Wishes& wishes) {
  check(model, wishes);
  const Budget budget = host_budget(machine.host, wishes);
  const Fit fit(model, wishes.parallel, wishes.threads.value_or(std::clamp(machine.host.cores, 1, max_threads)));
  const Speed speed(model, machine.host);
  const int context = wishes.context ? *wishes.context : default_context(model, wishes, fit, speed, budget.bytes);

  std::optional<Plan> plan = fit.at_context(context, budget.bytes);
  if (!plan) return refuse(model, machine.host, wishes, fit, context, budget);
  plan->devices[0].budget = budget.bytes;
  plan->devices[0].limited_by = budget.limited_by;
  plan->start_tokens_per_second = speed.tokens_per_second(0);
  plan->tokens_per_second = speed.tokens_per_second(context);
  plan->warnings = warnings_about(*plan, model, machine, wishes);
  return *std::move(plan);
}

}  // namespace snug::plan
