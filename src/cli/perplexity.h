// Measures how well a model predicts a text, as llama-perplexity does, so that the figures compare.
#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "cli/console.h"
#include "cli/options.h"
#include "plan/plan.h"

namespace snug::cli {

struct Perplexity {
  double value = 0;
  double error = 0;  // its standard error
  int chunks = 0;
  std::int64_t scored_tokens = 0;
  Bytes peak_bytes = 0;  // of both processes
  plan::Plan plan;
};

Perplexity measure_perplexity(const Options& options, Console& console);

}  // namespace snug::cli
