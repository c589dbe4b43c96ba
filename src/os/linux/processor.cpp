#include "os/processor.h"

#include <fmt/core.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <set>
#include <vector>

#include "base/bytes.h"
#include "os/linux/cgroup.h"

namespace snug::os {
namespace {

std::vector<int> affinity() {
  constexpr int max_cpus = 8192;  // the most that Linux can be built for
  std::array<cpu_set_t, max_cpus / CPU_SETSIZE> mask{};
  std::vector<int> cpus;
  if (::sched_getaffinity(0, sizeof mask, mask.data()) != 0) return cpus;
  for (int cpu = 0; cpu < max_cpus; ++cpu) {
    if (CPU_ISSET_S(cpu, sizeof mask, mask.data())) cpus.push_back(cpu);
  }
  return cpus;
}

std::size_t physical_cores(const SystemFiles& files, std::span<const int> cpus) {
  std::set<std::string> cores;
  for (const int cpu : cpus) {
    const std::string siblings =
        files.read(fmt::format("/sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu));
    cores.insert(siblings.empty() ? std::to_string(cpu) : siblings);
  }
  return cores.size();
}

// Rounded up, because a group is throttled as a whole: two threads get all of a quota of 1.5, and one would not.
std::optional<std::uint64_t> quota_cores(const SystemFiles& files, const Cgroup& group) {
  std::optional<std::uint64_t> quota;
  std::optional<std::uint64_t> period;
  if (group.version == 1) {
    quota = files.number(group.folder + "cpu.cfs_quota_us");
    period = files.number(group.folder + "cpu.cfs_period_us");
  } else {
    const std::string both = files.read(group.folder + "cpu.max");
    quota = leading_number(both);
    period = leading_number(both.substr(both.find(' ') + 1));
  }
  if (!quota || !period || *period == 0) return std::nullopt;
  return divide_up(*quota, *period);
}

}  // namespace

int usable_cores() { return usable_cores(SystemFiles(), affinity()); }

int usable_cores(const SystemFiles& files, std::span<const int> allowed_cpus) {
  std::uint64_t cores = physical_cores(files, allowed_cpus);
  for (const Cgroup& group : enclosing_cgroups(files, "cpu")) {
    cores = std::min(cores, quota_cores(files, group).value_or(cores));
  }
  return std::max(1, static_cast<int>(cores));
}

std::string processor_name(const SystemFiles& files) {
  const std::string info = files.read("/proc/cpuinfo");
  std::string name;
  for (const char* key : {"model name", "cpu family", "model", "CPU implementer", "CPU part", "uarch"}) {
    const std::string_view value = value_of(info, key);
    if (!value.empty()) name += fmt::format("{}{}", name.empty() ? "" : " ", value);
  }
  return name;
}

}  // namespace snug::os
