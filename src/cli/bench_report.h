// What `snug bench` prints.
#pragma once

#include <string>

#include "cli/bench.h"

namespace snug::cli {

std::string bench_view(const BenchOptions& tests, const BenchResult& result);
std::string bench_json(const BenchOptions& tests, const BenchResult& result);

}  // namespace snug::cli
