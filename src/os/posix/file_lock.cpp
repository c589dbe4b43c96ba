#include "os/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "base/error.h"
#include "os/posix/descriptor.h"

namespace snug::os {
namespace {

bool is_file_at(int descriptor, const std::filesystem::path& path) {
  struct stat opened = {};
  struct stat named = {};
  return ::fstat(descriptor, &opened) == 0 && ::stat(path.c_str(), &named) == 0 && opened.st_dev == named.st_dev &&
         opened.st_ino == named.st_ino;
}

}  // namespace

FileLock::FileLock(std::filesystem::path path, const std::function<void()>& waiting) : path_(std::move(path)) {
  while (!try_lock()) {
    waiting();
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

FileLock::~FileLock() {
  ::unlink(path_.c_str());
  ::close(descriptor_);
}

bool FileLock::try_lock() {
  descriptor_ = ::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor_ < 0) fail_to("write", path_);
  const int cause = ::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 ? 0 : errno;
  // The last holder may have removed the file between our opening and locking it.
  if (cause == 0 && is_file_at(descriptor_, path_)) return true;
  ::close(descriptor_);
  if (cause == 0 || cause == EWOULDBLOCK || cause == EINTR) return false;
  fail("cannot lock {}: {}", path_.string(), error_text(cause));
}

}  // namespace snug::os
