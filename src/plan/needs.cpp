#include "plan/needs.h"

#include <algorithm>

#include "base/token.h"
#include "grammar/automaton.h"

namespace snug::plan {

graph::BatchLimits batch_limits(const Plan& plan) {
  return {.tokens = plan.batch_tokens, .outputs = std::min(plan.parallel + plan.draft_tokens, plan.batch_tokens)};
}

gpu::Shape card_shape(const Plan& plan, int device) {
  return {.limits = batch_limits(plan), .kv_type = plan.kv_type, .borrows = plan.borrowing.device == device};
}

Plan draft_plan(const Plan& plan, const graph::Graph& draft) {
  return {.context = plan.context,
          .rope_context = plan.rope_context,
          .parallel = plan.parallel,
          .kv_tokens = plan.kv_tokens,
          .batch_tokens = plan.draft_batch_tokens,
          .threads = plan.threads,
          .ring_slots = least_ring_slots,
          .cushion = plan.cushion,
          .stages = std::vector<StagePlace>(draft.stages.size()),
          .devices = {plan.devices.front()}};
}

Bytes sampler_bytes(const graph::Graph& model) { return Bytes{12} * model.vocabulary + model.vocabulary / 4; }

Bytes grammar_bytes(int parallel) { return 2 * MiB + 128 * KiB * parallel; }

Bytes matching_bytes(int parallel) {
  return grammar_bytes(parallel) + grammar::Workspace::size + grammar::Automaton::size * parallel;
}

Bytes constraint_bytes(const graph::Graph& model, int parallel) {
  constexpr Bytes token_bytes = 32;  // 20 for its place in the tree; its text has 6 to 8 on average
  return token_bytes * model.vocabulary + matching_bytes(parallel);
}

Bytes pooling_bytes(const graph::Graph& model, int parallel) {
  return model.pooling == graph::Pooling::last ? 0 : sizeof(float) * model[model.pooled].width * parallel;
}

Bytes request_bytes(const Plan& plan) { return 2 * sizeof(Token) * plan.parallel * plan.context + 1 * MiB; }

}  // namespace snug::plan
