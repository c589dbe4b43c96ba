// Asks the other hosts what they have, and times the way to each.
#pragma once

#include <memory>

#include "plan/spread.h"
#include "scheduler/ceilings.h"
#include "scheduler/model_files.h"

namespace snug::scheduler {

plan::Site read_site(const plan::Host& host);

// Of the wishes' hosts. One that does not answer, or that the ceilings rule out, is among the absent. The first address
// of this host stands for the leader. `files` may have none.
std::shared_ptr<const plan::Peers> survey_hosts(const plan::Host& own, const ModelFiles& files,
                                                const plan::Wishes& wishes, const Ceilings& ceilings = {});

}  // namespace snug::scheduler
