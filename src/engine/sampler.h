// From logits to a token: the filter, the bias, penalties, top-k, top-p, min-p, and last the temperature.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/token.h"
#include "engine/sampling.h"

namespace snug::engine {

// Which tokens may come next.
class Filter {
 public:
  virtual bool allows(Token token) = 0;

  // Sets the bits of just those. With `only_if_few` it may return false instead.
  virtual bool list(std::span<std::uint64_t> mask, bool only_if_few) = 0;

  virtual bool may_end() const = 0;

 protected:
  ~Filter() = default;
};

struct Steering {
  std::span<const TokenValue> bias;  // from `sorted_bias`
  Filter* filter = nullptr;
};

// It keeps nothing between calls and allocates nothing in them. The draw comes from the seed and the history's length.
class Sampler {
 public:
  explicit Sampler(int vocabulary);

  // Throws if no logit is a number.
  Token sample(std::span<const float> logits, std::span<const Token> history, const Sampling& sampling);

  // Gives nothing if the steering leaves no token.
  std::optional<Token> sample(std::span<const float> logits, std::span<const Token> history, const Sampling& sampling,
                              Steering steering);

  // Returns the token's log probability, and appends those of the `count` likeliest tokens.
  float log_probabilities(std::span<const float> logits, Token token, int count, std::vector<TokenValue>& likeliest);

  struct Candidate {
    float logit;
    Token token;
  };

 private:
  std::span<Candidate> best_candidates(std::span<const float> logits, std::span<const Token> recent,
                                       const Sampling& sampling, Steering steering);
  float adjusted(float logit, Token token, const Sampling& sampling, std::span<const TokenValue> bias) const;

  std::vector<Candidate> candidates_;
  std::vector<std::int32_t> counts_;     // of each token in the recent history; all 0 between calls
  std::vector<std::uint64_t> adjusted_;  // a bit for each token with a count or a bias; likewise
  std::vector<std::uint64_t> allowed_;
};

}  // namespace snug::engine
