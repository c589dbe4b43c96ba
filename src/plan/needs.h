// Figures that the planner adds up and the engine reserves by.
#pragma once

#include "base/bytes.h"
#include "graph/batch.h"
#include "graph/graph.h"
#include "image/decode.h"
#include "plan/plan.h"

namespace snug::plan {

inline constexpr int least_ring_slots = 2;  // and all that a draft model has
inline constexpr int most_causal_batch = 1024;

graph::BatchLimits batch_limits(const Plan& plan);

// `device` is a card's index in the plan.
gpu::Shape card_shape(const Plan& plan, int device);

// The pool of the layers with a sliding window, in whole pages. It holds all that one sequence needs, and for the
// others as much as the pool of `kv_tokens` has beyond one context.
int window_tokens(int window, int parallel, int context, int kv_tokens);

// How the draft model runs. It has no device of its own: it reserves in the host's ledger.
Plan draft_plan(const Plan& plan, const graph::Graph& draft);

// For each token of the vocabulary, the sampler keeps a candidate, a count and two bits.
Bytes sampler_bytes(const graph::Graph& model);

// The compiled grammars of requests that run or wait; those, and what follows them; and all that with the tokens'
// bytes.
Bytes grammar_bytes(int parallel);
Bytes matching_bytes(int parallel);
Bytes constraint_bytes(const graph::Graph& model, int parallel);

// An embedding for each sequence, where it is gathered over several passes or rows.
Bytes pooling_bytes(const graph::Graph& model, int parallel);

// The files of the images that requests hold. Each counts for the copies that the command keeps of it too.
inline constexpr Bytes image_file_copies = 3;
inline constexpr Bytes image_file_bytes = image_file_copies * image::max_file_bytes;
inline constexpr int encoder_ring_slots = 8;

// Those files, the encoder at work on the largest image, and that image's pixels and rows.
Bytes image_bytes(const graph::Vision& vision);

// The tokens of each sequence's request and cache, and of requests that wait.
Bytes request_bytes(const Plan& plan);

}  // namespace snug::plan
