// All that planning depends on, but for the context and the host's budget, which the searches vary.
#pragma once

#include <vector>

#include "plan/cards.h"
#include "plan/sizes.h"
#include "plan/speed.h"

namespace snug::plan {

// Unasked, snug offers no shorter context than this: it would hardly hold a question and its answer.
inline constexpr int least_default_context = 256;

// A larger batch is no faster on the CPU.
inline constexpr int dense_batch = 256;
// It gives each expert more tokens, and keeps a card busy.
inline constexpr int wide_batch = 512;
// Each pass reads all that is streamed.
inline constexpr int paging_batch = 1024;

// Larger batches and a longer ring may take one part in so many of a device's room, when that is short.
inline constexpr Bytes comfort_share = 8;

// The arguments must outlive it.
struct Problem {
  Problem(const graph::Graph& graph, const Machine& given_machine, const Wishes& given_wishes);
  Problem(const Problem&) = delete;
  Problem& operator=(const Problem&) = delete;
  ~Problem() = default;

  // No batch is longer than the sequences in it.
  int level_for(int batch_tokens, Extent extent) const;

  // An encoder's batch holds a whole input, and some models' a whole image.
  int least_level(Extent extent) const { return model.causal ? causal_level : sizes.level_for(extent.context); }

  const graph::Graph& model;
  const Machine& machine;
  const Wishes& wishes;
  int threads;
  Sizes sizes;
  Speed speed;
  std::vector<Card> cards;
  int lender = -1;           // the card that multiplies the host's matrices soonest, if any does
  int borrowing_tokens = 0;  // from how many tokens
  Bytes for_images = 0;      // on the host
  int causal_level = 0;      // the least that a causal model needs
};

}  // namespace snug::plan
