// The constants behind predicted speeds. docs/placement.md says how they are used.
#pragma once

#include "gguf/types.h"

namespace snug::plan::calibration {

// The shares of the memory's bandwidth that the CPU's kernels reach.
inline constexpr double weight_efficiency = 0.75;
inline constexpr double kv_efficiency = 0.5;

// What one token's product with a weight takes, decoding included, in multiply-adds at the processor's integer peak.
constexpr double weight_work(gguf::Type type) {
  using enum gguf::Type;
  for (const gguf::Type nibbles : {q4_0, q4_1, q4_k, q2_k, tq2_0}) {
    if (type == nibbles) return 2.3;
  }
  for (const gguf::Type slow : {iq1_s, iq1_m, iq2_xxs, iq2_xs, iq2_s, iq3_xxs, iq3_s, tq1_0, f16, bf16, f32}) {
    if (type == slow) return 6;
  }
  return 3.4;
}
inline constexpr double attention_work = 5.5;      // likewise, for a query's product with a cached number
inline constexpr double batch_quantized_work = 2;  // likewise, for each token of a large batch
inline constexpr double batch_float_work = 8;
inline constexpr double unknown_multiply_adds_per_core_second = 80e9;  // in large batches

inline constexpr double disk_efficiency = 0.8;
inline constexpr double unknown_disk_bytes_per_second = 500e6;  // a SATA SSD's
inline constexpr double streamed_byte_cost = 3;  // beside a resident one: it is written, transposed and multiplied

// Where the hit rate of the experts' cache lies, from that of uniform routing (0) to that of Zipf routing (1).
inline constexpr double routing_skew = 0.5;

// These are estimates: no real card has been timed.
inline constexpr double card_efficiency = 0.8;
inline constexpr double card_stage_seconds = 50e-6;  // to launch a stage's kernels
inline constexpr double crossing_seconds = 40e-6;    // to hand a token from one device to another
inline constexpr double unknown_link_bytes_per_second = 8e9;
inline constexpr double unknown_multiply_adds_per_byte = 25;  // of the card's bandwidth

// Sending the host's matrices through a card is worth its risk only for so many tokens, and so much faster a card.
inline constexpr int least_borrowing_tokens = 32;
inline constexpr double least_borrowing_lead = 2;

}  // namespace snug::plan::calibration
