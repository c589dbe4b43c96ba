// The one way to fail: throw an Error whose message a user can act on.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <string>
#include <utility>

namespace snug {

enum class Failure {
  failed,
  usage,   // the caller asked for something that makes no sense
  memory,  // the job does not fit
};

class Error : public std::runtime_error {
 public:
  Error(Failure failure, const std::string& message) : std::runtime_error(message), failure_(failure) {}
  Failure failure() const { return failure_; }

 private:
  Failure failure_;
};

template <typename... Args>
[[noreturn]] void fail(Failure failure, fmt::format_string<Args...> format, Args&&... args) {
  throw Error(failure, fmt::format(format, std::forward<Args>(args)...));
}

template <typename... Args>
[[noreturn]] void fail(fmt::format_string<Args...> format, Args&&... args) {
  fail(Failure::failed, format, std::forward<Args>(args)...);
}

[[noreturn]] void report_bug(const char* condition, const char* file, int line);

}  // namespace snug

// For our own bugs only, in every build. No file, request or lack of memory may reach one.
#define SNUG_ASSERT(condition) ((condition) ? void() : ::snug::report_bug(#condition, __FILE__, __LINE__))
