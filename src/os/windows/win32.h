// For the sources of `os` only.
#pragma once

#include <windows.h>

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

namespace snug::os {

// Owns a handle. Some calls fail with null and others with INVALID_HANDLE_VALUE: both are none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(HANDLE handle) : handle_(handle == INVALID_HANDLE_VALUE ? nullptr : handle) {}
  Descriptor(Descriptor&& other) noexcept : handle_(std::exchange(other.handle_, nullptr)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(handle_, other.handle_);
    return *this;
  }
  ~Descriptor() {
    if (handle_ != nullptr) CloseHandle(handle_);
  }

  HANDLE get() const { return handle_; }
  explicit operator bool() const { return handle_ != nullptr; }

 private:
  HANDLE handle_ = nullptr;
};

// Others may then write, rename and remove a file while it is open, as they may on other systems.
inline constexpr DWORD share_all = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;

inline std::uint64_t joined(DWORD high, DWORD low) { return std::uint64_t{high} << 32U | low; }

inline OVERLAPPED at_offset(std::uint64_t offset) {
  OVERLAPPED place{};
  place.Offset = static_cast<DWORD>(offset);
  place.OffsetHigh = static_cast<DWORD>(offset >> 32U);
  return place;
}

std::string error_text(DWORD error = GetLastError());

// With the last error as the cause.
[[noreturn]] void fail_to(const char* action, const std::filesystem::path& path);

inline bool is_closed_pipe(DWORD error) {
  return error == ERROR_BROKEN_PIPE || error == ERROR_NO_DATA || error == ERROR_PIPE_NOT_CONNECTED;
}

// Between UTF-8 and UTF-16. What is invalid becomes U+FFFD.
std::wstring widened(std::string_view text);
std::string narrowed(std::wstring_view text);

// A wait resets it, unless it `stays_set`.
Descriptor make_event(bool stays_set);

// Ctrl-C sets it while an InterruptCatcher exists.
HANDLE interrupt_event();

// Both ends of a new two-way pipe, for overlapped use. A child can inherit the second.
std::pair<Descriptor, Descriptor> make_pipe();
bool is_from_make_pipe(HANDLE pipe);

// Which file it is, its size and its times. All zero if there is no such path.
BY_HANDLE_FILE_INFORMATION information_of(const wchar_t* path);

inline bool is_same_file(const BY_HANDLE_FILE_INFORMATION& a, const BY_HANDLE_FILE_INFORMATION& b) {
  return a.dwVolumeSerialNumber == b.dwVolumeSerialNumber && a.nFileIndexHigh == b.nFileIndexHigh &&
         a.nFileIndexLow == b.nFileIndexLow;
}

}  // namespace snug::os
