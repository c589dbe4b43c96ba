// Results as people read them. Whatever came from a file is made printable.
#pragma once

#include <span>
#include <string>
#include <string_view>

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

std::string counted(int count, std::string_view noun);
std::string format_speed(double tokens_per_second);

std::string plan_view(const graph::Graph& model, const plan::Plan& plan,
                      std::span<const plan::Alternative> alternatives, Style style);
std::string machine_view(const plan::Machine& machine);
std::string perplexity_view(const Perplexity& result);

}  // namespace snug::cli
