// For tests: stands in for probe_main.
#pragma once

#include "scheduler/probe.h"

namespace snug::scheduler {

int scripted_probe();

}  // namespace snug::scheduler
