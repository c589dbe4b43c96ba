#pragma once

#include "plan/machine.h"

namespace snug::scheduler {

// This machine as it is now. The memory that this process holds counts as available, since a plan allows for it.
// The memory's bandwidth is measured once, briefly, and remembered in the user's cache folder. The disk's is unknown.
plan::Machine read_machine();

}  // namespace snug::scheduler
