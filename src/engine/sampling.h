#pragma once

#include <cstdint>
#include <vector>

#include "base/token.h"

namespace snug::engine {

inline constexpr int max_top_logprobs = 100;

struct TokenValue {
  Token token = 0;
  float value = 0;
};

// The defaults are Ollama's.
struct Sampling {
  float temperature = 0.8F;  // 0 takes the likeliest token
  int top_k = 40;            // 0 keeps all
  float top_p = 0.9F;
  float min_p = 0;
  float repeat_penalty = 1.1F;  // 1, or 0, is none
  float presence_penalty = 0;
  float frequency_penalty = 0;
  int repeat_last_n = 64;  // how far back the penalties look; -1 is all the way
  std::uint64_t seed = 0;
  bool uniform = false;  // any token alike, whatever the logits: for benchmarks
};

// Throws Failure::usage for a value out of range.
void check(const Sampling& sampling);
void check_top_logprobs(int count);

// In the order of the tokens, and each once with the sum of its values. Throws Failure::usage like `check`.
std::vector<TokenValue> sorted_bias(std::vector<TokenValue> bias, int vocabulary);

}  // namespace snug::engine
