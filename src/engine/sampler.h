// From logits to a token: penalties, top-k, top-p, min-p, and last the temperature.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "base/token.h"
#include "engine/sampling.h"

namespace snug::engine {

// It keeps nothing between calls and allocates nothing in them. The draw comes from the seed and the history's length.
class Sampler {
 public:
  explicit Sampler(int vocabulary);

  // Throws if no logit is a number.
  Token sample(std::span<const float> logits, std::span<const Token> history, const Sampling& sampling);

  struct Candidate {
    float logit;
    Token token;
  };

 private:
  std::span<Candidate> best_candidates(std::span<const float> logits, std::span<const Token> recent,
                                       const Sampling& sampling);

  std::vector<Candidate> candidates_;
  std::vector<std::int32_t> counts_;  // of each token in the recent history; all 0 between calls
};

}  // namespace snug::engine
