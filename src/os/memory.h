// How much memory this process may still take, and how much it has taken.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"
#include "os/system_files.h"

namespace snug::os {

struct HostMemory {
  Bytes total = 0;
  Bytes available = 0;     // the least room under any limit, with reclaimable memory credited and without swap
  Bytes swap = 0;          // for information only
  std::string limited_by;  // who set `available`, in words that follow "limited by"
  // The room under the commit limit beyond `available`, where what a card holds counts against that limit too.
  std::optional<Bytes> spare_commit;
};

HostMemory read_host_memory(const SystemFiles& files = {});

// The same, and cheap enough to take many times a second: a move to another cgroup may show only a second later.
HostMemory read_host_memory_often();

Bytes peak_resident_bytes();

// What this process holds that the system cannot reclaim.
Bytes anonymous_resident_bytes();

// Gives the heap's free pages back to the system.
void trim_heap();

}  // namespace snug::os
