// Keeps processes, and threads, from doing one job at the same time.
#pragma once

#include <filesystem>
#include <functional>

namespace snug::os {

// Held until it is destroyed or the process dies. Its file is removed on release.
class FileLock {
 public:
  // `waiting` is called several times a second while another holds the lock. It may throw to give up.
  FileLock(std::filesystem::path path, const std::function<void()>& waiting);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

 private:
  bool try_lock();

  std::filesystem::path path_;
  int descriptor_ = -1;
};

}  // namespace snug::os
