#include "os/program.h"

#include "base/error.h"
#include "os/windows/win32.h"

namespace snug::os {

// A package manager may start the program through a link, and its libraries lie beside the real file.
std::filesystem::path program_path() {
  constexpr DWORD longest = 32'768;
  std::wstring path(longest, 0);
  path.resize(GetModuleFileNameW(nullptr, path.data(), longest));
  if (path.empty()) fail("cannot find this program's file: {}", error_text());
  if ((GetFileAttributesW(path.c_str()) & FILE_ATTRIBUTE_REPARSE_POINT) == 0) return path;

  const Descriptor file(CreateFileW(path.c_str(), 0, share_all, nullptr, OPEN_EXISTING, 0, nullptr));
  std::wstring real(longest, 0);
  real.resize(GetFinalPathNameByHandleW(file.get(), real.data(), longest, 0));
  // The standard library does not know the prefix \\?\, which a drive's letter can do without.
  return real.find(L':') == 5 ? real.substr(4) : path;
}

}  // namespace snug::os
