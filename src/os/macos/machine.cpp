#include <mach-o/dyld.h>

#include <array>
#include <climits>

#include "base/error.h"
#include "os/bsd/sysctl.h"
#include "os/processor.h"
#include "os/program.h"

namespace snug::os {

// Efficiency cores count too, since a slow thread only claims fewer shares.
int usable_cores() { return static_cast<int>(sysctl_number("hw.physicalcpu").value_or(1)); }

std::string processor_name(const SystemFiles& /*files*/) { return sysctl_text("machdep.cpu.brand_string"); }

std::filesystem::path program_path() {
  std::array<char, PATH_MAX> started_as{};
  std::uint32_t size = started_as.size();
  if (::_NSGetExecutablePath(started_as.data(), &size) != 0) fail("cannot find snug's own file: its path is too long");
  std::error_code error;
  std::filesystem::path path = std::filesystem::canonical(started_as.data(), error);
  if (error) fail("cannot find snug's own file: {}: {}", started_as.data(), error.message());
  return path;
}

}  // namespace snug::os
