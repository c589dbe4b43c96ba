#include "os/memory.h"

#include <malloc_np.h>
#include <sys/param.h>
#include <sys/resource.h>
#include <sys/user.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "os/accounting.h"
#include "os/bsd/sysctl.h"
#include "os/pages.h"
#include "os/posix/dialect.h"
#include "os/process.h"

namespace snug::os {
namespace {

// All zeros once it has gone.
kinfo_proc process_record(int process) {
  const std::array<int, 4> name = {CTL_KERN, KERN_PROC, KERN_PROC_PID, process};
  kinfo_proc record{};
  std::size_t size = sizeof record;
  return ::sysctl(name.data(), name.size(), &record, &size, nullptr, 0) == 0 ? record : kinfo_proc{};
}

}  // namespace

HostMemory read_host_memory(const SystemFiles& /*files*/) {
  // The page daemon reclaims from the inactive queue to keep its target free. ZFS's cache is wired, yet shrinks.
  const Bytes pages = left_of(memory_figure("vm.stats.vm.v_free_count") + memory_figure("vm.stats.vm.v_inactive_count"),
                              memory_figure("vm.stats.vm.v_free_target"));
  const Bytes arc = left_of(sysctl_number("kstat.zfs.misc.arcstats.size").value_or(0),
                            sysctl_number("kstat.zfs.misc.arcstats.c_min").value_or(0));
  const Bytes total = memory_figure("hw.physmem");
  HostMemory memory{.total = total,
                    .available = std::min(total, pages * page_size() + arc),
                    .swap = sysctl_number("vm.swap_total").value_or(0),
                    .limited_by = "the machine's free memory"};

  if (rlimit space{}; ::getrlimit(RLIMIT_AS, &space) == 0 && space.rlim_cur != RLIM_INFINITY) {
    const auto limit = static_cast<Bytes>(space.rlim_cur);
    if (const Bytes room = left_of(limit, process_record(::getpid()).ki_size); room < memory.available) {
      memory.available = room;
      memory.limited_by = fmt::format("the {} address space limit (ulimit -v)", format_bytes(limit));
    }
  }
  return memory;
}

// The kernel samples the peak only at ticks of its clock.
Bytes peak_resident_bytes() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return std::max(peak_resident_of(usage), anonymous_resident_bytes());
}

// The program's code is counted too, but no weights: snug maps none.
Bytes anonymous_resident_bytes(int process) {
  return static_cast<Bytes>(process_record(process).ki_rssize) * page_size();
}

// FreeBSD counts a process's reads, but not their bytes.
Bytes bytes_from_storage() { return 0; }

void trim_heap() {
  constexpr const char* purge_all = "arena.4096.purge";  // jemalloc's MALLCTL_ARENAS_ALL
  ::mallctl(purge_all, nullptr, nullptr, nullptr, 0);
}

}  // namespace snug::os
