#include "plan/plan.h"

#include <algorithm>

#include "backends/page_table.h"
#include "base/error.h"
#include "plan/fit.h"
#include "plan/refusal.h"
#include "plan/search.h"
#include "plan/spread.h"

namespace snug::plan {
namespace {

using backends::page_tokens;

// Up to here, a longer context is worth slower prompts.
constexpr int everyday_context = 2048;

// The share of a short context's speed at the start that a long one must keep.
constexpr double kept_start_speed = 0.97;

void check_range(const char* flag, std::optional<int> value, int least, int most) {
  if (value && (*value < least || *value > most))
    fail(Failure::usage, "{} is {}, and must be from {} to {}", flag, *value, least, most);
}

void check(const graph::Graph& model, const Wishes& wishes) {
  check_range("--ctx", wishes.context, 1, max_context);
  check_range("--parallel", wishes.parallel, 1, max_parallel);
  check_range("--threads", wishes.threads, 1, max_threads);
  check_range("--draft-tokens", wishes.draft_tokens, 0, max_draft_tokens);
  check_range("--gpu-layers", wishes.gpu_layers, 0, max_context);
  if (!(wishes.min_speed >= 0)) fail(Failure::usage, "--min-speed is {}, and must be 0 or more", wishes.min_speed);
  if (wishes.draft != nullptr && wishes.draft->purpose != graph::Purpose::answers) {
    fail(Failure::usage, "the draft model gives embeddings or scores, and cannot propose tokens");
  }
  if (model.causal && model.learned_positions && wishes.context > model.trained_context) {
    fail(Failure::usage, "--ctx is {}, but this model knows only {} positions", *wishes.context, model.trained_context);
  }
  cpu::check_kv_type(model, wishes.kv_type);
}

// A server's wishes are for all its models, so those that mean nothing for this one are dropped.
Wishes suited(const graph::Graph& model, Wishes wishes) {
  if (model.purpose != graph::Purpose::answers) {
    wishes.draft = nullptr;
    wishes.draft_tokens = 0;
  }
  if (!model.causal) {
    wishes.gpu_layers = 0;
    wishes.kv_type = gguf::Type::f16;
    if (wishes.context > model.trained_context) wishes.context = model.trained_context;
  }
  return wishes;
}

bool starts_as_fast(const Problem& problem, const Budget& budget, const Plan& plan, const Plan& brief) {
  if (place(problem, budget.bytes, extent_of(plan.context)).share.crowded) return false;
  if (std::ranges::count(brief.devices, DeviceKind::gpu, &DevicePlan::kind) == 0) return true;
  // Beyond a wide batch, a card gets only what happens to be left over.
  return plan.start_tokens_per_second >= kept_start_speed * brief.start_tokens_per_second &&
         plan.batch_tokens >= std::min(brief.batch_tokens, wide_batch) &&
         (plan.borrowing.device != 0 || brief.borrowing.device == 0);
}

// The longest that is above --min-speed when full, and starts as fast as an everyday context does.
int default_context(const Problem& problem, const Budget& budget) {
  const int trained = std::min(problem.model.trained_context, max_context);
  const auto longest = [&](int least, int most, const Plan* brief) {
    const auto context_of = [&](int pages) { return std::min(pages * page_tokens, most); };
    const auto passes = [&](int pages) {
      const std::optional<Plan> plan = fit(problem, budget, context_of(pages), false);
      return plan && plan->tokens_per_second >= problem.wishes.min_speed &&
             (brief == nullptr || starts_as_fast(problem, budget, *plan, *brief));
    };
    // In steps from the top, since how layers pack on cards can fail a length and pass a longer one.
    const int least_pages = backends::pages_for(least);
    for (int top = backends::pages_for(most); top >= least_pages;) {
      const int bottom = std::max(top * 3 / 4, least_pages);
      if (const auto pages = largest_passing(bottom, top, passes)) return context_of(*pages);
      top = bottom - 1;
    }
    return least;
  };
  const int context = longest(std::min(least_default_context, trained), std::min(everyday_context, trained), nullptr);
  const std::optional<Plan> brief = context == everyday_context ? fit(problem, budget, context, false) : std::nullopt;
  return brief ? longest(context, trained, &*brief) : context;
}

std::optional<std::string> stages_left_out(const Problem& problem, const Card& card, const Plan& plan) {
  const Filling filling(problem, {plan.context, plan.kv_tokens}, gpu::capacity_for(plan.kv_tokens, plan.kv_tokens), 0);
  int count = 0;
  for (std::size_t stage = 1; stage < plan.stages.size(); ++stage) {
    const bool runs = filling.can_run(static_cast<int>(&card - problem.cards.data()), stage);
    if (!runs && plan.stages[stage].device == 0) ++count;
  }
  if (count == 0) return std::nullopt;
  return fmt::format(
      "{} lacks an operation or a large enough buffer for {} of the model's {} stages, which {} on the CPU",
      card.gpu.id, count, plan.stages.size() - 1, count == 1 ? "stays" : "stay");
}

std::vector<std::string> warnings_about(const Plan& plan, const Problem& problem) {
  std::vector<std::string> warnings;
  if (plan.context > problem.model.trained_context) {
    warnings.push_back(fmt::format("the model was trained on {} tokens of context, and may answer badly past them",
                                   problem.model.trained_context));
  }
  const Wishes& wishes = problem.wishes;
  if (plan.tokens_per_second < wishes.min_speed) {
    const bool cut = !wishes.context && plan.context < problem.model.trained_context;
    warnings.push_back(fmt::format(
        "{:.3g} tokens a second are predicted with the context full, which is under --min-speed{}",
        plan.tokens_per_second, cut ? fmt::format(", so the context is only {} tokens", plan.context) : ""));
  }
  if (wishes.draft != nullptr && wishes.draft_tokens == 0) {
    warnings.emplace_back("the draft model is not used, because --draft-tokens is 0");
  }
  if (!problem.model.vision_fault.empty())
    warnings.push_back("the model reads only text, since " + problem.model.vision_fault);
  for (const Bytes cap : wishes.gpu_memory) {
    if (cap > 0 && cap < MiB) warnings.push_back(fmt::format("--gpu-memory is {} bytes: is a unit missing?", cap));
  }
  for (const Card& card : problem.cards) {
    if (auto warning = stages_left_out(problem, card, plan)) {
      warnings.push_back(*std::move(warning));
    } else if (card.named && std::ranges::count(plan.devices, DeviceKind::gpu, &DevicePlan::kind) == 0) {
      warnings.push_back(fmt::format("{} is left out, for lack of memory on it or on the host", card.gpu.id));
    }
  }
  return warnings;
}

}  // namespace

int layers_on_cards(const Plan& plan) {
  int layers = 0;
  for (const DevicePlan& device : plan.devices) layers += device.kind == DeviceKind::gpu ? device.layers : 0;
  return layers;
}

std::variant<Plan, Refusal> make_plan(const graph::Graph& model, const Machine& machine, const Wishes& asked) {
  check(model, asked);
  const Wishes wishes = suited(model, asked);
  if (machine.peers) return spread_plan(model, machine, wishes);
  const Problem problem(model, machine, wishes);
  const Budget budget = host_budget(machine.host, wishes.memory);
  const int context = wishes.context ? *wishes.context : default_context(problem, budget);

  std::optional<Plan> plan = fit(problem, budget, context);
  if (plan && fast_enough(plan->pages, plan->tokens_per_second, wishes)) {
    plan->warnings = warnings_about(*plan, problem);
    if (asked.context > context) {
      plan->warnings.push_back(
          fmt::format("the context is {} tokens, the longest input that this model takes", context));
    }
    return *std::move(plan);
  }
  const bool drafts = problem.sizes.draft().batch_tokens > 0;
  if (!drafts && problem.for_images == 0) return refuse(problem, budget, context);

  Wishes alone = wishes;
  alone.draft = nullptr;
  alone.images = drafts && wishes.images;
  std::variant<Plan, Refusal> outcome = make_plan(model, machine, alone);
  if (auto* without = std::get_if<Plan>(&outcome)) {
    without->warnings.push_back(drafts ? "the draft model is left out, for lack of memory"
                                       : fmt::format("images are left out, for lack of the {} that they need",
                                                     format_bytes(problem.for_images)));
  }
  return outcome;
}

}  // namespace snug::plan
