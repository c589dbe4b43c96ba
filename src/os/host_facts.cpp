#include "os/host_facts.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <filesystem>

#include "os/system_files.h"

namespace snug::os {

std::string boot_id() { return SystemFiles().read("/proc/sys/kernel/random/boot_id"); }

Bytes machine_available_memory() {
  return leading_number(value_of(SystemFiles().read("/proc/meminfo"), "MemAvailable")).value_or(0) * KiB;
}

Parent read_parent() {
  const auto id = leading_number(value_of(SystemFiles().read("/proc/self/status"), "PPid"));
  const auto target_of = [&](std::string_view link) {
    std::error_code ignored;
    return std::filesystem::read_symlink(fmt::format("/proc/{}/{}", id.value_or(0), link), ignored);
  };
  const std::string input = target_of("fd/0").string();
  return {target_of("exe").filename().string(),
          input.starts_with("/dev/pts/") || input.starts_with("/dev/tty") || input == "/dev/console"};
}

bool may_have_graphics_card() {
#ifdef __linux__
  // Most drivers', NVIDIA's, ROCm's, WSL's, Tegra's, Arm's and Qualcomm's. NVIDIA makes its devices at first use.
  constexpr std::array paths = {"/dev/dri", "/dev/nvidiactl", "/proc/driver/nvidia", "/dev/kfd",
                                "/dev/dxg", "/dev/nvmap",     "/dev/mali0",          "/dev/kgsl-3d0"};
  std::error_code ignored;
  return std::ranges::any_of(paths, [&](const char* path) { return std::filesystem::exists(path, ignored); });
#else
  return true;
#endif
}

}  // namespace snug::os
