#include "os/program.h"

#include "base/error.h"

namespace snug::os {

// Once an upgrade has replaced the file, its name ends in " (deleted)". The folder is still right.
std::filesystem::path program_path() {
  std::error_code error;
  std::filesystem::path path = std::filesystem::read_symlink("/proc/self/exe", error);
  if (error) fail("cannot find snug's own file: /proc/self/exe: {}", error.message());
  return path;
}

}  // namespace snug::os
