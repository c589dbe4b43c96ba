// For the sources of `os` only.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <string>
#include <system_error>
#include <utility>

#include "base/error.h"

namespace snug::os {

// Owns a file descriptor. A negative number is none.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int get() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

inline std::string error_text(int error = errno) { return std::generic_category().message(error); }

// With errno as the cause.
[[noreturn]] inline void fail_to(const char* action, const std::filesystem::path& path) {
  const std::string cause = error_text();
  fail("cannot {} {}: {}", action, path.string(), cause);
}

}  // namespace snug::os
