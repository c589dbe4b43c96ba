#include "engine/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"

namespace snug::engine {
namespace {

using Candidate = Sampler::Candidate;

// A total order, so that no result depends on how the library sorts.
constexpr auto better = [](const Candidate& a, const Candidate& b) {
  return a.logit != b.logit ? a.logit > b.logit : a.token < b.token;
};

float penalised(float logit, std::int32_t count, const Sampling& sampling) {
  const float repeat = sampling.repeat_penalty > 0 ? sampling.repeat_penalty : 1;
  const float scaled = logit > 0 ? logit / repeat : logit * repeat;
  return scaled - static_cast<float>(count) * sampling.frequency_penalty - sampling.presence_penalty;
}

// SplitMix64's finaliser.
std::uint64_t mix(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31);
}

// In [0, 1).
double draw(std::uint64_t seed, std::uint64_t position) {
  return static_cast<double>(mix(mix(seed) + (position + 1) * 0x9e3779b97f4a7c15U) >> 11) * 0x1p-53;
}

double total_weight(std::span<const Candidate> candidates, float best, float temperature) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += std::exp((candidate.logit - best) / temperature);
  return total;
}

// The fewest leading candidates whose weights add up to more than `goal`.
std::span<Candidate> leading(std::span<Candidate> candidates, float best, float temperature, double goal) {
  std::size_t count = 0;
  for (double sum = 0; count < candidates.size() && sum <= goal; ++count) {
    sum += std::exp((candidates[count].logit - best) / temperature);
  }
  return candidates.first(count);
}

std::span<Candidate> at_least(std::span<Candidate> candidates, double logit) {
  return {candidates.begin(),
          std::remove_if(candidates.begin(), candidates.end(), [&](auto& c) { return c.logit < logit; })};
}

}  // namespace

Sampler::Sampler(int vocabulary) : candidates_(static_cast<std::size_t>(vocabulary)), counts_(candidates_.size()) {}

// Sorted if top-k drops any, and otherwise in the vocabulary's order.
std::span<Candidate> Sampler::best_candidates(std::span<const float> logits, std::span<const Token> recent,
                                              const Sampling& sampling) {
  const std::size_t top_k = sampling.temperature == 0 ? 1 : sampling.top_k;
  const bool limited = top_k > 0 && top_k < logits.size();
  const std::size_t room = limited ? std::min(2 * top_k, logits.size()) : logits.size() + 1;
  const auto first = candidates_.begin();
  std::size_t count = 0;
  float floor = -std::numeric_limits<float>::infinity();

  for (const Token token : recent) ++counts_[token];
  for (std::size_t token = 0; token < logits.size(); ++token) {
    const float logit = counts_[token] == 0 ? logits[token] : penalised(logits[token], counts_[token], sampling);
    if (!(logit > floor)) continue;  // which drops a NaN too
    candidates_[count++] = {std::min(logit, std::numeric_limits<float>::max()), static_cast<Token>(token)};
    if (count == room) {
      count = top_k;
      std::nth_element(first, first + count - 1, first + room, better);
      floor = candidates_[count - 1].logit;
    }
  }
  for (const Token token : recent) counts_[token] = 0;

  if (limited) std::sort(first, first + count, better);
  return {first, limited ? std::min(count, top_k) : count};
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> history, const Sampling& sampling) {
  if (sampling.uniform)
    return static_cast<Token>(draw(sampling.seed, history.size()) * static_cast<double>(logits.size()));
  const std::size_t window = sampling.repeat_last_n < 0 ? history.size() : sampling.repeat_last_n;
  std::span<Candidate> candidates = best_candidates(logits, history.last(std::min(window, history.size())), sampling);
  if (candidates.empty()) fail("the model's output is not a number: its weights are probably damaged");
  if (candidates.size() == 1) return candidates[0].token;
  const float best = std::ranges::min(candidates, better).logit;

  if (sampling.top_p < 1) {
    const double total = total_weight(candidates, best, 1);
    // Those under an even share of what top-p drops cannot be in the nucleus, and need no sorting.
    const double negligible = (1 - sampling.top_p) * total / static_cast<double>(candidates.size());
    candidates = at_least(candidates, best + std::min(0.0, std::log(negligible)));
    std::ranges::sort(candidates, better);
    candidates = leading(candidates, best, 1, sampling.top_p * total);
  }
  if (sampling.min_p > 0) candidates = at_least(candidates, best + std::log(static_cast<double>(sampling.min_p)));

  const double goal = draw(sampling.seed, history.size()) * total_weight(candidates, best, sampling.temperature);
  return leading(candidates, best, sampling.temperature, goal).back().token;
}

}  // namespace snug::engine
