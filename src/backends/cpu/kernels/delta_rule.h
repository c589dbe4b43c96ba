// The gated delta rule's inner loop. It stands apart from the other kernels, since it needs only floats.
//
// A head's state lies in panels of 32 columns, with a row for each number of a key. A vector lane belongs to a column,
// so each sum is one chain from the first row to the last, whatever the batch.
#pragma once

#include "backends/cpu/kernels/simd.h"

namespace snug::cpu {

inline constexpr int state_panel_columns = 32;

// Takes a panel through one token.
struct DeltaJob {
  const float* from = nullptr;
  float* to = nullptr;  // may be the same
  int key_size = 0;
  const float* key = nullptr;
  const float* query = nullptr;
  const float* value = nullptr;  // the panel's columns of it
  float* result = nullptr;
  float fading = 1;
  float rate = 1;
  float overlap = 0;  // the key times the query
};

template <class S>
void delta_rule(const DeltaJob& job) {
  constexpr int parts = state_panel_columns / S::lanes;
  using X = Floats<S>;
  const auto [from, to, key_size, key, query, value, result, fading, rate, overlap] = job;

  // What the state gives for the key and for the query, before it fades.
  X recalled[parts] = {};  // NOLINT(modernize-avoid-c-arrays): a template's argument drops the vector attribute
  X answer[parts] = {};    // NOLINT(modernize-avoid-c-arrays)
  for (int row = 0; row < key_size; ++row) {
    SNUG_UNROLL
    for (int part = 0; part < parts; ++part) {
      const auto numbers = load<S, X>(from + row * state_panel_columns + part * S::lanes);
      recalled[part] = S::fma(numbers, repeat<S>(key[row]), recalled[part]);
      answer[part] = S::fma(numbers, repeat<S>(query[row]), answer[part]);
    }
  }

  X change[parts];  // NOLINT(modernize-avoid-c-arrays)
  SNUG_UNROLL
  for (int part = 0; part < parts; ++part) {
    change[part] = (load<S, X>(value + part * S::lanes) - recalled[part] * fading) * rate;
    store<S>(result + part * S::lanes, S::fma(change[part], repeat<S>(overlap), answer[part] * fading));
  }
  for (int row = 0; row < key_size; ++row) {
    const X factor = repeat<S>(key[row]);
    SNUG_UNROLL
    for (int part = 0; part < parts; ++part) {
      const int at = row * state_panel_columns + part * S::lanes;
      store<S>(to + at, S::fma(change[part], factor, load<S, X>(from + at) * fading));
    }
  }
}

// Only where the processor has been checked. A wider one would gain little: the rule is a few per cent of a layer.
void delta_rule_avx2(const DeltaJob& job);

}  // namespace snug::cpu
