// The same model in other quantisations: how large they are, and which to suggest.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "plan/plan.h"

namespace snug::plan {

struct Edition {
  std::string name;
  Bytes size = 0;
  bool coarse = false;  // it answers clearly worse
};

// What the mixes that are commonly published would take, rounded up. The most precise comes first.
std::vector<Edition> usual_editions(const graph::Graph& model);

// The largest that takes no more than `room`, or null.
const Edition* largest_within(std::span<const Edition> editions, Bytes room);

std::string suggest_estimate(const Edition& edition);

// Replaces that suggestion, in a refusal, with what a repository really has. Their names are MODELs.
void suggest_published(std::span<const Edition> editions, Refusal& refusal);

}  // namespace snug::plan
