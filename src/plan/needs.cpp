#include "plan/needs.h"

#include <algorithm>

#include "backends/cpu/footprint.h"
#include "backends/page_table.h"
#include "base/token.h"
#include "grammar/automaton.h"
#include "graph/attention.h"
#include "graph/vision.h"

namespace snug::plan {

graph::BatchLimits batch_limits(const Plan& plan) {
  return {.tokens = plan.batch_tokens, .outputs = std::min(plan.parallel + plan.draft_tokens, plan.batch_tokens)};
}

gpu::Shape card_shape(const Plan& plan, int device) {
  return {.limits = batch_limits(plan),
          .kv_type = plan.kv_type,
          .borrows = plan.borrowing.device == device,
          .sequences = plan.parallel,
          .window_tokens = plan.window_tokens};
}

int window_tokens(int window, int parallel, int context, int kv_tokens) {
  using backends::page_tokens;
  if (window == 0) return 0;
  // Each sequence has its window and that of its prompt's end, and starts a page. One has its fork's window too.
  const auto enough_for = [&](std::int64_t sequences) {
    return (2 * sequences + 1) * backends::WindowPages::pages_for_mark(window) + sequences +
           most_causal_batch / page_tokens;
  };
  const std::int64_t pages = divide_up(kv_tokens, page_tokens);
  const std::int64_t for_others = std::max<std::int64_t>(pages - backends::pages_for(context), 0);
  return static_cast<int>(std::min({pages, enough_for(1) + for_others, enough_for(parallel)})) * page_tokens;
}

Plan draft_plan(const Plan& plan, const graph::Graph& draft) {
  return {.context = plan.context,
          .rope_context = plan.rope_context,
          .parallel = plan.parallel,
          .kv_tokens = plan.kv_tokens,
          .window_tokens = window_tokens(graph::window_of(draft), plan.parallel, plan.context, plan.kv_tokens),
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

Bytes image_bytes(const graph::Vision& vision) {
  const cpu::Footprint encoder(vision.encoder, {.limits = vision.limits()});
  const Bytes pixels = static_cast<Bytes>(vision.limits().tokens) * vision.encoder[vision.patches].width;
  const Bytes rows = sizeof(float) * vision.most_tokens * vision.width();
  return image_file_bytes + encoder.fixed_weight_bytes() + encoder.ring_bytes(encoder_ring_slots) +
         encoder.scratch_bytes() + std::max(pixels, rows);
}

Bytes request_bytes(const Plan& plan) { return 2 * sizeof(Token) * plan.parallel * plan.context + 1 * MiB; }

}  // namespace snug::plan
