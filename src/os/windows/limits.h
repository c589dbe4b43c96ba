// What Windows says about memory, and what follows from it.
#pragma once

#include <optional>

#include "os/memory.h"

namespace snug::os {

// Of the innermost job object that holds this process. Windows does not show those around it.
struct JobLimits {
  std::optional<Bytes> commit_of_all;
  std::optional<Bytes> commit_of_each;
  std::optional<Bytes> resident_of_each;
};

struct MemoryReadings {
  Bytes physical = 0;
  Bytes physical_available = 0;  // the file cache included
  Bytes commit_limit = 0;        // about the physical memory and the page files
  Bytes commit_available = 0;
  JobLimits job;
  Bytes committed_by_job = 0;
  Bytes committed = 0;  // by this process
  Bytes resident = 0;
};

MemoryReadings take_memory_readings();
HostMemory host_memory_from(const MemoryReadings& readings);

}  // namespace snug::os
