// The lock is the file itself, opened with no sharing. A handle has 32 significant bits, so an int holds it.
#include "os/file_lock.h"

#include <utility>

#include "base/error.h"
#include "os/windows/win32.h"

namespace snug::os {

FileLock::FileLock(std::filesystem::path path, const std::function<void()>& waiting) : path_(std::move(path)) {
  while (!try_lock()) {
    waiting();
    Sleep(50);
  }
}

FileLock::~FileLock() { CloseHandle(LongToHandle(descriptor_)); }

bool FileLock::try_lock() {
  // Access is also denied for the moment in which the last holder's file is being removed.
  for (int tries = 1;; ++tries) {
    HANDLE file =
        CreateFileW(path_.c_str(), GENERIC_WRITE, 0, nullptr, OPEN_ALWAYS, FILE_FLAG_DELETE_ON_CLOSE, nullptr);
    const DWORD error = GetLastError();
    descriptor_ = HandleToLong(file);
    if (file != INVALID_HANDLE_VALUE) return true;
    if (error == ERROR_SHARING_VIOLATION) return false;
    if (error != ERROR_ACCESS_DENIED || tries == 100) fail("cannot write {}: {}", path_.string(), error_text(error));
    Sleep(10);
  }
}

}  // namespace snug::os
