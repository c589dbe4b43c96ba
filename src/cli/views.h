// Results as people read them. Whatever came from a file is made printable.
#pragma once

#include <span>
#include <string>

#include "cli/bench.h"
#include "cli/options.h"
#include "cli/perplexity.h"
#include "graph/graph.h"
#include "plan/alternatives.h"
#include "plan/machine.h"
#include "plan/plan.h"

namespace snug::cli {

struct Style {
  int columns = 80;
  bool colour = false;
};

std::string plan_view(const graph::Graph& model, const plan::Plan& plan,
                      std::span<const plan::Alternative> alternatives, Style style);
std::string machine_view(const plan::Machine& machine);
std::string bench_view(const BenchOptions& tests, const BenchResult& result);
std::string perplexity_view(const Perplexity& result);

}  // namespace snug::cli
