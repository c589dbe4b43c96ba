#include "os/accounting.h"

#include <fstream>

#include "os/linux/cgroup.h"

namespace snug::os {

Bytes bytes_from_storage() {
  return leading_number(value_of(SystemFiles().read_if_possible("/proc/self/io"), "read_bytes")).value_or(0);
}

std::uint64_t kills_for_memory(const SystemFiles& files) {
  const auto count_in = [&](const std::string& path) { return leading_number(value_of(files.read(path), "oom_kill")); };
  try {
    for (const Cgroup& group : enclosing_cgroups(files, "memory")) {
      if (const auto count = count_in(group.folder + (group.version == 1 ? "memory.oom_control" : "memory.events"))) {
        return *count;
      }
    }
    return count_in("/proc/vmstat").value_or(0);
  } catch (const std::exception&) {
    return 0;  // it only helps to explain a death
  }
}

void restart_resident_peak() { std::ofstream("/proc/self/clear_refs") << 5; }

}  // namespace snug::os
