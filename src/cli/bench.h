// Measures speed as llama-bench does: a prompt test and a generation test, each from a given depth of context.
#pragma once

#include <vector>

#include "base/bytes.h"
#include "cli/bench_work.h"
#include "cli/console.h"
#include "cli/options.h"
#include "plan/plan.h"

namespace snug::cli {

// All nodes of one name and type, or something that goes on around the nodes.
struct ProfileRow : NodeWork {
  double seconds = 0;  // for a token
};

// All of it is 0 for a test that was skipped.
struct TestResult {
  double mean = 0;  // tokens a second, of all sequences together, over the repeats
  double deviation = 0;
  double pass_seconds = 0;
  Work work;
  std::vector<ProfileRow> profile;  // the longest first
};

struct BenchResult {
  TestResult prompt;
  TestResult gen;
  TestResult check;
  Work limit;            // what this machine does in a second; 0 if cards do part of the work
  Bytes peak_bytes = 0;  // of both processes
  plan::Plan plan;
};

BenchResult measure(const Options& options, Console& console);

}  // namespace snug::cli
