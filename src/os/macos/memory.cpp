#include "os/memory.h"

#include <libproc.h>
#include <malloc/malloc.h>
#include <unistd.h>

#include <algorithm>

#include "os/accounting.h"
#include "os/bsd/sysctl.h"
#include "os/process.h"

namespace snug::os {
namespace {

// All zeros once it has gone.
rusage_info_v4 usage_of(int process) {
  rusage_info_v4 usage{};
  const bool known = ::proc_pid_rusage(process, RUSAGE_INFO_V4, reinterpret_cast<rusage_info_t*>(&usage)) == 0;
  return known && usage.ri_proc_exit_abstime == 0 ? usage : rusage_info_v4{};
}

}  // namespace

// host_statistics64 has the same counts, but repeats old ones to whoever asks more than a few times a second.
HostMemory read_host_memory(const SystemFiles& /*files*/) {
  // External pages are the file cache. What compression could free is left out, like swap.
  const Bytes pages = memory_figure("vm.page_free_count") + memory_figure("vm.page_pageable_external_count") +
                      memory_figure("vm.page_purgeable_count");
  const Bytes total = memory_figure("hw.memsize");
  xsw_usage swap{};
  std::size_t size = sizeof swap;
  ::sysctlbyname("vm.swapusage", &swap, &size, nullptr, 0);
  return {.total = total,
          .available = std::min(total, pages * memory_figure("vm.pagesize")),
          .swap = swap.xsu_total,
          .limited_by = "the machine's free memory"};
}

// The footprint is what the system holds against a process, compressed pages included.
Bytes peak_resident_bytes() { return usage_of(::getpid()).ri_lifetime_max_phys_footprint; }

Bytes anonymous_resident_bytes(int process) { return usage_of(process).ri_phys_footprint; }

Bytes bytes_from_storage() { return usage_of(::getpid()).ri_diskio_bytesread; }

void trim_heap() { ::malloc_zone_pressure_relief(nullptr, 0); }

}  // namespace snug::os
