#include "engine/sampler.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/error.h"

namespace snug::engine {
namespace {

using Candidate = Sampler::Candidate;

constexpr std::size_t few_candidates = 256;
constexpr float negligible_logit = -28;  // below the best; a million such add up to under a millionth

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

// A bit for each of up to 64 logits, which is clear only if that is not above the floor. Soon few are, so whole vectors
// are passed over.
std::uint64_t perhaps_above(std::span<const float> logits, float floor) {
  if (logits.size() < 64) return (std::uint64_t{1} << logits.size()) - 1;
  using Floats = float __attribute__((vector_size(16)));
  const auto above = [&](std::size_t first) {
    Floats some;
    std::memcpy(&some, &logits[first], sizeof some);
    return some > floor;
  };
  std::uint64_t bits = 0;
  for (std::size_t i = 0; i < 64; i += 16) {
    const auto any =
        std::bit_cast<std::array<std::uint64_t, 2>>(above(i) | above(i + 4) | above(i + 8) | above(i + 12));
    if ((any[0] | any[1]) != 0) bits |= std::uint64_t{0xFFFF} << i;
  }
  return bits;
}

// Runs when it goes, since a filter may throw.
template <typename Action>
struct Finally {
  Action action;
  ~Finally() { action(); }
};

[[noreturn]] void fail_as_damaged() { fail("the model's output is not a number: its weights are probably damaged"); }

}  // namespace

Sampler::Sampler(int vocabulary)
    : candidates_(static_cast<std::size_t>(vocabulary)),
      counts_(candidates_.size()),
      adjusted_((candidates_.size() + 63) / 64),
      allowed_(adjusted_.size()) {}

float Sampler::adjusted(float logit, Token token, const Sampling& sampling, std::span<const TokenValue> bias) const {
  const auto own = std::ranges::lower_bound(bias, token, {}, &TokenValue::token);
  if (own != bias.end() && own->token == token) logit += own->value;
  return counts_[token] == 0 ? logit : penalised(logit, counts_[token], sampling);
}

// Sorted if top-k drops any, and otherwise in the vocabulary's order. A filter that allows many tokens is asked only
// about those that would be among the best so far, which gives the same candidates as its whole list would.
std::span<Candidate> Sampler::best_candidates(std::span<const float> logits, std::span<const Token> recent,
                                              const Sampling& sampling, Steering steering) {
  const std::size_t top_k = sampling.temperature == 0 ? 1 : sampling.top_k;
  const bool limited = top_k > 0 && top_k < logits.size();
  const std::size_t room = limited ? std::min(2 * top_k, logits.size()) : logits.size() + 1;
  const bool listed = steering.filter != nullptr && steering.filter->list(allowed_, limited && top_k <= few_candidates);
  Filter* const asked = listed ? nullptr : steering.filter;
  const auto first = candidates_.begin();
  std::size_t count = 0;
  float floor = -std::numeric_limits<float>::infinity();

  const auto note = [&](Token token) { adjusted_[token / 64] |= std::uint64_t{1} << (token % 64); };
  for (const TokenValue& biased : steering.bias) note(biased.token);
  for (const Token token : recent) {
    if (token < 0) continue;  // an image's
    note(token);
    ++counts_[token];
  }
  const auto forget = [&] {
    for (const Token token : recent) counts_[std::max(token, 0)] = 0;
    std::ranges::fill(adjusted_, 0);
  };
  const Finally<decltype(forget)> cleanup{forget};

  for (std::size_t word = 0; 64 * word < logits.size(); ++word) {
    const std::uint64_t allowed = listed ? allowed_[word] : ~std::uint64_t{0};
    if (allowed == 0) continue;
    std::uint64_t bits = allowed & (perhaps_above(logits.subspan(64 * word), floor) | adjusted_[word]);
    for (; bits != 0; bits &= bits - 1) {
      const auto token = static_cast<Token>(64 * word + std::countr_zero(bits));
      if (token >= std::ssize(logits)) break;  // a draft model may have fewer
      const bool plain = (adjusted_[word] >> (token % 64) & 1) == 0;
      const float logit = plain ? logits[token] : adjusted(logits[token], token, sampling, steering.bias);
      if (!(logit > floor)) continue;  // which drops a NaN too
      if (asked != nullptr && !asked->allows(token)) continue;
      candidates_[count++] = {std::min(logit, std::numeric_limits<float>::max()), token};
      if (count == room) {
        count = top_k;
        std::nth_element(first, first + count - 1, first + room, better);
        floor = candidates_[count - 1].logit;
      }
    }
  }

  if (limited) std::sort(first, first + count, better);
  return {first, limited ? std::min(count, top_k) : count};
}

float Sampler::log_probabilities(std::span<const float> logits, Token token, int count,
                                 std::vector<TokenValue>& likeliest) {
  const std::span<Candidate> top = best_candidates(logits, {}, {.top_k = std::max(count, 1)}, {});
  if (top.empty()) fail_as_damaged();
  std::ranges::sort(top, better);
  const auto below_best = [best = top.front().logit](float logit) { return std::min(logit, best) - best; };
  double total = 0;
  for (const float logit : logits) {
    if (below_best(logit) > negligible_logit) total += std::exp(below_best(logit));
  }
  const auto log_total = static_cast<float>(std::log(total));
  for (const Candidate& candidate : top.first(std::min<std::size_t>(count, top.size()))) {
    likeliest.push_back({candidate.token, below_best(candidate.logit) - log_total});
  }
  return below_best(logits[token]) - log_total;
}

Token Sampler::sample(std::span<const float> logits, std::span<const Token> history, const Sampling& sampling) {
  return *sample(logits, history, sampling, {});
}

std::optional<Token> Sampler::sample(std::span<const float> logits, std::span<const Token> history,
                                     const Sampling& sampling, Steering steering) {
  const std::size_t window = sampling.repeat_last_n < 0 ? history.size() : sampling.repeat_last_n;
  std::span<Candidate> candidates =
      best_candidates(logits, history.last(std::min(window, history.size())), sampling, steering);
  if (sampling.uniform) {  // only now, so that a benchmark pays for the search as an answer does
    return static_cast<Token>(draw(sampling.seed, history.size()) * static_cast<double>(logits.size()));
  }
  if (candidates.empty()) {
    const bool steered = steering.filter != nullptr || !steering.bias.empty();
    if (steered && std::ranges::any_of(logits, [](float logit) { return std::isfinite(logit); })) return std::nullopt;
    fail_as_damaged();
  }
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
