// The tokens of one pass.
#pragma once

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

struct Batch {
  std::span<const Token> tokens;
  std::span<const Run> runs;         // they cover the tokens in order, and no two are of one sequence
  std::span<const int> output_rows;  // whose logits are asked for
};

// The most that a batch may hold.
struct BatchLimits {
  int tokens = 1;
  int outputs = 1;
};

}  // namespace snug::graph
