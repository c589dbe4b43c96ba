// What a pass costs by its number of tokens, learnt from noisy timings while the truth drifts or jumps.
#pragma once

#include <array>

namespace snug::engine {

// A Kalman filter. The logarithm of the time is a level, plus a slope for each stretch of sizes: 0 where tokens are
// free, and 1 where they cost in proportion. So a pass of one size tells of the others, and when all slow down alike,
// the sizes that were not run follow.
class PassCosts {
 public:
  void note(int tokens, double seconds);

  bool known() const { return known_; }
  double seconds(int tokens) const;

 private:
  static constexpr int terms = 11;
  using Vector = std::array<double, terms>;

  static Vector weights(int tokens);
  void start_over(const Vector& weights, double log_seconds);
  void correct(const Vector& weights, double error);
  double variance(const Vector& weights) const;

  bool known_ = false;
  Vector estimate_{};  // the level, then the slopes
  std::array<Vector, terms> covariance_{};
  double noise_ = 0;      // the variance of a timing's logarithm
  double surprises_ = 0;  // a fading count of passes that were far too slow
};

}  // namespace snug::engine
