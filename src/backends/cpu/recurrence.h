// The operations that carry a state from token to token. A thread takes a part of the state through all steps.
#pragma once

#include <span>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/state_cache.h"
#include "backends/cpu/thread_pool.h"
#include "backends/state_table.h"

namespace snug::cpu {

// One layer's states, and the way that they take through a batch.
struct Recurrence {
  const StateCache& states;
  int layer = 0;
  std::span<const backends::StateStep> steps;
};

// `weights` has `taps` for each channel.
void convolve(ThreadPool& pool, const Kernels& kernels, const Recurrence& recurrence, int taps,
              std::span<const float> weights, const float* inputs, float* results);

// The rows of all tokens, and a number for each head.
struct DeltaOperands {
  const float* heads = nullptr;
  const float* rates = nullptr;
  const float* fadings = nullptr;
  std::span<const float> decay;
  std::span<const float> decay_bias;
  float* results = nullptr;
};

void apply_delta_rule(ThreadPool& pool, const Recurrence& recurrence, const graph::DeltaRule& rule,
                      const DeltaOperands& operands);

}  // namespace snug::cpu
