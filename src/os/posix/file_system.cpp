#include <sys/stat.h>
#include <sys/statvfs.h>

#include "base/error.h"
#include "os/accounting.h"

namespace snug::os {

// A device's number may pass to another disk, and some file systems have no id.
std::string file_system_id(const std::filesystem::path& path) {
  struct stat file {};
  struct statvfs system {};
  if (::stat(path.c_str(), &file) != 0 || ::statvfs(path.c_str(), &system) != 0) return {};
  return fmt::format("{:x}-{:x}", file.st_dev, system.f_fsid);
}

}  // namespace snug::os
