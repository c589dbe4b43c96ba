// llama-server's own routes, but for the short ones.
#pragma once

#include "api/call.h"

namespace snug::api::llama {

inline constexpr engine::Sampling default_sampling{.top_p = 0.95F, .min_p = 0.05F, .repeat_penalty = 1};

void completion(Call& call);
void infill(Call& call);

void props(Call& call);
void slots(Call& call);
void metrics(Call& call);

}  // namespace snug::api::llama
