// Measures speed as llama-bench does: a prompt test and a generation test, each from a given depth of context.
#pragma once

#include "base/bytes.h"
#include "cli/console.h"
#include "cli/options.h"
#include "plan/plan.h"

namespace snug::cli {

// Tokens a second, of all sequences together, over the repeats. Both are 0 for a test that was skipped.
struct Speed {
  double mean = 0;
  double deviation = 0;
};

struct BenchResult {
  Speed prompt;
  Speed gen;
  Bytes peak_bytes = 0;  // of both processes
  plan::Plan plan;
};

BenchResult measure(const Options& options, Console& console);

}  // namespace snug::cli
