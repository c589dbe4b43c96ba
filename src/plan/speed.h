// Predicts one sequence's generation, which waits for memory or the disk far more than for arithmetic.
#pragma once

#include <cstdint>
#include <optional>

#include "plan/machine.h"
#include "plan/sizes.h"

namespace snug::plan {

// Whole numbers, so that a sum does not depend on the order of its terms.
using Nanoseconds = std::int64_t;

// With the weights at hand, and many tokens for each.
double batch_multiply_adds_per_second(const Sizes& sizes, const Host& host, double cores);
double batch_multiply_adds_per_second(const Gpu& gpu);

// `sizes` must outlive it.
class Speed {
 public:
  Speed(const Sizes& sizes, const Machine& machine, int threads);

  // For a token at position `context`, with room for `resident` bytes of the host's matrices.
  double host_seconds(const Load& load, Bytes resident, int context) const;

  Nanoseconds card_time(std::size_t stage, double bytes_per_second, int context) const;
  static Nanoseconds launch_time();
  static Nanoseconds crossing_time();

  // From how many tokens it pays to send one of the host's matrices through this card, if it ever does.
  std::optional<int> borrowing_tokens(const Gpu& gpu) const;

  double host_bytes_per_second() const { return host_bytes_per_second_; }
  double disk_bytes_per_second() const { return disk_bytes_per_second_; }

 private:
  double hit_rate(double cached_share) const;

  const Sizes* sizes_;
  double host_bytes_per_second_;
  double host_multiply_adds_per_second_;
  double disk_bytes_per_second_;
  double weight_bytes_per_second_;
  double kv_bytes_per_second_;
};

}  // namespace snug::plan
