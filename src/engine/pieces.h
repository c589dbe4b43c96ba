// How a pass's tokens are shared out, so that a long prompt stalls neither an answer nor a short prompt.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "plan/plan.h"

namespace snug::engine {

// Fewer than the least would hardly be faster, since a pass reads all the weights.
inline constexpr int least_piece_tokens = 32;
inline constexpr int first_piece_tokens = 64;

// The seconds that an answer may wait for its next token, where it would have this speed alone.
inline double patience(double tokens_per_second) {
  return std::max(0.25, tokens_per_second > 0 ? 3 / tokens_per_second : 0);
}

// After a pass of `tokens` that took this share of the patience.
inline int next_piece_tokens(int piece, int tokens, double share) {
  if (tokens < least_piece_tokens) return piece;
  return static_cast<int>(std::clamp<double>(tokens / std::max(share, 1e-3), least_piece_tokens, plan::max_context));
}

// Turns what the sequences want, the oldest first, into what they get. Each gets a token while there are any. While
// one wants no more than that, the prompts together get one piece. The oldest prompt has half of their tokens for
// certain, and the shortest ones have the first claim on the rest.
inline void grant_tokens(std::span<int> tokens, int batch, int piece) {
  std::array<int, plan::max_parallel> missing{};
  const std::span<int> more(missing.data(), tokens.size());
  const bool answering = std::ranges::count(tokens, 1) > 0;
  int left = batch;
  for (std::size_t i = 0; i < tokens.size(); ++i) {
    const int first = std::min({tokens[i], 1, left});
    more[i] = tokens[i] - first;
    tokens[i] = first;
    left -= first;
  }
  if (answering) left = std::min(left, piece);

  const auto give = [&](std::span<int>::iterator taker, int most) {
    const int count = std::min(*taker, most);
    tokens[taker - more.begin()] += count;
    *taker -= count;
    left -= count;
    return count > 0;
  };
  const auto oldest = std::ranges::find_if(more, [](int count) { return count > 0; });
  if (oldest == more.end()) return;
  give(oldest, left / 2);
  const auto shortness = [](int count) { return std::pair(count == 0, count); };
  while (give(std::ranges::min_element(more, {}, shortness), left)) {
  }
}

// The same where each needs all its tokens or none. The oldest always fits.
inline void grant_whole(std::span<int> tokens, int batch) {
  for (int& count : tokens) {
    if (count > batch) count = 0;
    batch -= count;
  }
}

}  // namespace snug::engine
