#include "os/shared_library.h"

#include <dlfcn.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace snug::os {

SharedLibrary::SharedLibrary(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("cannot load {}: {}", path, dlerror());
}

void* SharedLibrary::find(const std::string& symbol) const { return dlsym(handle_, symbol.c_str()); }

bool may_have_graphics_card() {
#ifdef __linux__
  // Most drivers', NVIDIA's, ROCm's, WSL's, Tegra's, Arm's and Qualcomm's. NVIDIA makes its devices at first use.
  constexpr std::array paths = {"/dev/dri", "/dev/nvidiactl", "/proc/driver/nvidia", "/dev/kfd",
                                "/dev/dxg", "/dev/nvmap",     "/dev/mali0",          "/dev/kgsl-3d0"};
  return std::ranges::any_of(paths, [](const char* path) { return access(path, F_OK) == 0; });
#else
  return true;
#endif
}

}  // namespace snug::os
