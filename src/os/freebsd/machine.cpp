#include <sys/param.h>
// It needs the one above.
#include <sys/cpuset.h>

#include <algorithm>
#include <array>
#include <climits>

#include "base/error.h"
#include "os/bsd/sysctl.h"
#include "os/posix/descriptor.h"
#include "os/processor.h"
#include "os/program.h"

namespace snug::os {

// The threads of a core have neighbouring numbers.
int usable_cores() {
  const auto siblings = static_cast<int>(std::max<Bytes>(sysctl_number("kern.smp.threads_per_core").value_or(1), 1));
  cpuset_t allowed{};
  if (::cpuset_getaffinity(CPU_LEVEL_WHICH, CPU_WHICH_PID, -1, sizeof allowed, &allowed) != 0) {
    return static_cast<int>(sysctl_number("kern.smp.cores").value_or(1));
  }
  int cores = 0;
  for (int cpu = 0, last_core = -1; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed) && std::exchange(last_core, cpu / siblings) != cpu / siblings) ++cores;
  }
  return std::max(cores, 1);
}

std::string processor_name(const SystemFiles& /*files*/) { return sysctl_text("hw.model"); }

std::filesystem::path program_path() {
  constexpr int this_process = -1;
  const std::array<int, 4> name = {CTL_KERN, KERN_PROC, KERN_PROC_PATHNAME, this_process};
  std::array<char, PATH_MAX> path{};
  std::size_t size = path.size();
  if (::sysctl(name.data(), name.size(), path.data(), &size, nullptr, 0) != 0) {
    fail("cannot find snug's own file: {}", error_text());
  }
  return path.data();
}

}  // namespace snug::os
