// What a Modelfile's parameters mean, and how a request's wishes go over them.
#pragma once

#include <span>

#include "service/request.h"
#include "store/definition.h"

namespace snug::service {

struct Parameters {
  SamplingWishes sampling;
  std::optional<int> context_ceiling;
  std::optional<int> gpu_layers;  // negative is no limit
};

// Returns false if snug has no use for it. Throws Failure::usage, and changes nothing, for a value out of range.
bool take_parameter(const store::Parameter& parameter, Parameters& parameters);

// Takes all, and gives warnings for those that have no effect.
std::vector<std::string> take_parameters(std::span<const store::Parameter> list, Parameters& parameters);

// `sampling`, changed as far as the wishes say. The seed is left alone.
engine::Sampling overlaid(engine::Sampling sampling, const SamplingWishes& wishes);

// The wished one, or a random one for a negative wish.
std::uint64_t seed_for(std::int64_t wish);

// Keeps the planner's own choice of context, in `outcome`, under a model's num_ctx.
void keep_under_ceiling(std::variant<plan::Plan, plan::Refusal>& outcome, int ceiling, const graph::Graph& graph,
                        const plan::Machine& machine, plan::Wishes wishes);

// For a num_ctx that is not kept. `remedy` is what asks for more than the machine's share.
std::string lowered_context_warning(int ceiling, int context, int trained_context, std::string_view remedy);

}  // namespace snug::service
