#include "os/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace snug::os {

SharedLibrary::SharedLibrary(const std::string& path) : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) fail("cannot load {}: {}", path, dlerror());
}

void* SharedLibrary::find(const std::string& symbol) const { return dlsym(handle_, symbol.c_str()); }

}  // namespace snug::os
