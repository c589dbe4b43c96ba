#include "os/shared_library.h"

#include <filesystem>

#include "base/error.h"
#include "os/windows/win32.h"

namespace snug::os {

// What it needs is looked for beside it first. A toolkit's libraries are in PATH, but never in the working folder.
SharedLibrary::SharedLibrary(const std::string& path) {
  SetDllDirectoryW(L"");
  const std::filesystem::path file = std::filesystem::path(path).make_preferred();
  handle_ = LoadLibraryExW(file.c_str(), nullptr, file.is_absolute() ? LOAD_WITH_ALTERED_SEARCH_PATH : 0);
  if (handle_ != nullptr) return;
  const DWORD error = GetLastError();
  fail("cannot load {}: {}", path,
       error == ERROR_MOD_NOT_FOUND ? "it, or a library that it needs, is missing" : error_text(error));
}

void* SharedLibrary::find(const std::string& symbol) const {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(handle_), symbol.c_str()));
}

}  // namespace snug::os
