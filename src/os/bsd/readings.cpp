// The readings that are alike on FreeBSD and macOS.
#include <unistd.h>

#include "os/accounting.h"
#include "os/memory.h"
#include "os/process.h"

namespace snug::os {

HostMemory read_host_memory_often() { return read_host_memory(); }

Bytes anonymous_resident_bytes() { return anonymous_resident_bytes(::getpid()); }

// They only log such a kill, so it is answered like any other.
std::uint64_t kills_for_memory(const SystemFiles& /*files*/) { return 0; }

// They have no public call for it, so a peak may be too high by what measuring the machine took.
void restart_resident_peak() {}

}  // namespace snug::os
