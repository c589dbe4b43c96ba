// The tokens of one pass.
#pragma once

#include <array>
#include <span>

#include "base/token.h"

namespace snug::graph {

// Consecutive tokens of one sequence, in consecutive rows.
struct Run {
  int sequence = 0;
  int first_position = 0;
  int first_row = 0;
  int rows = 0;
  int second_text = 0;  // the position where it starts, in a pair of texts
};

// What a token has besides its position, in a sequence with images.
struct Sight {
  const float* row = nullptr;        // stands in for the row that the token would look up, and for its scaling
  std::array<int, 3> coordinates{};  // time, height and width
  int last_seen = 0;                 // a position: an image's tokens may see each other
};

struct Batch {
  std::span<const Token> tokens;
  std::span<const Run> runs;         // they cover the tokens in order, and no two are of one sequence
  std::span<const int> output_rows;  // whose logits are asked for
  std::span<const Sight> sights;     // one for each token, or none
};

// The most that a batch may hold.
struct BatchLimits {
  int tokens = 1;
  int outputs = 1;
  int runs = 0;  // if fewer than the outputs
};

}  // namespace snug::graph
