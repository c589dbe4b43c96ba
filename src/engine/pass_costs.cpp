#include "engine/pass_costs.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

namespace snug::engine {
namespace {

// The sizes at which each slope starts. They are close where kernels change their pace.
constexpr std::array stretches = {1, 2, 3, 4, 6, 8, 12, 16, 32, 64};

// Between a resident model and a paged one, so that the first drafts are tried on both and hurt neither.
constexpr std::array first_estimate = {0.0, 0.35, 0.4, 0.45, 0.5, 0.5, 0.55, 0.6, 0.8, 0.9, 1.0};
constexpr double least_slope = 0.01;
constexpr double most_slope = 2;
constexpr double least_noise = 0.06 * 0.06;
constexpr double drift = 0.001;  // the share of the first doubt that comes back with each pass

// Neighbouring slopes are alike.
double first_covariance(int a, int b) {
  constexpr std::array likeness = {1.0, 0.85, 0.72, 0.61, 0.52, 0.44, 0.38, 0.32, 0.27, 0.23};
  if (a == 0 || b == 0) return a == b ? 1 : 0;
  return 0.4 * 0.4 * likeness[std::abs(a - b)];
}

template <class Vector>
double dot(const Vector& a, const Vector& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
}

}  // namespace

PassCosts::Vector PassCosts::weights(int tokens) {
  static const Vector widths = [] {
    Vector logarithms{};
    for (int term = 1; term + 1 < terms; ++term)
      logarithms[term] = std::log(1.0 * stretches[term] / stretches[term - 1]);
    logarithms.back() = std::numeric_limits<double>::infinity();
    return logarithms;
  }();
  Vector weights{1};
  double left = std::log(tokens);
  for (int term = 1; term < terms; ++term) {
    weights[term] = std::min(left, widths[term]);
    left -= weights[term];
  }
  return weights;
}

double PassCosts::seconds(int tokens) const { return std::exp(dot(weights(tokens), estimate_)); }

double PassCosts::variance(const Vector& weights) const {
  double sum = noise_;
  for (int term = 0; term < terms; ++term) sum += weights[term] * dot(covariance_[term], weights);
  return sum;
}

void PassCosts::start_over(const Vector& weights, double log_seconds) {
  // What speeds passes up, such as weights coming back into memory, does not make extra tokens cheaper.
  const bool faster = known_ && log_seconds < dot(weights, estimate_);
  for (int term = 1; term < terms; ++term)
    estimate_[term] = std::max(first_estimate[term], faster ? estimate_[term] : 0);
  known_ = true;
  surprises_ = 0;
  noise_ = std::max(noise_, least_noise);
  estimate_[0] += log_seconds - dot(weights, estimate_);
  for (int a = 0; a < terms; ++a) {
    for (int b = 0; b < terms; ++b) covariance_[a][b] = first_covariance(a, b);
  }
  correct(weights, 0);
}

void PassCosts::correct(const Vector& weights, double error) {
  const double total = variance(weights);
  Vector shares{};
  for (int term = 0; term < terms; ++term) shares[term] = dot(covariance_[term], weights);
  for (int a = 0; a < terms; ++a) {
    estimate_[a] += shares[a] / total * error;
    if (a > 0) estimate_[a] = std::clamp(estimate_[a], least_slope, most_slope);
    for (int b = 0; b < terms; ++b) {
      covariance_[a][b] -= shares[a] * shares[b] / total;
      covariance_[a][b] += drift * (first_covariance(a, b) - covariance_[a][b]);
    }
  }
}

void PassCosts::note(int tokens, double seconds) {
  const Vector weights = PassCosts::weights(tokens);
  const double log_seconds = std::log(std::max(seconds, 1e-9));
  if (!known_) return start_over(weights, log_seconds);

  const double deviation = std::sqrt(variance(weights));
  const double deviations = (log_seconds - dot(weights, estimate_)) / deviation;
  const double believed = std::clamp(deviations, -3.0, 1.5);
  noise_ = std::max(noise_ * std::lerp(1.0, believed * believed, 0.05), least_noise);

  // An accident makes a pass slow, but never fast: one fast pass shows a change, and it takes several slow ones.
  surprises_ = deviations > 3 ? surprises_ + 1 : surprises_ * 0.8;
  if (deviations < -3 || surprises_ > 2.5) return start_over(weights, log_seconds);
  correct(weights, believed * deviation);
}

}  // namespace snug::engine
