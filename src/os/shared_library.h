// Libraries that are loaded while the program runs, so that it starts without them.
#pragma once

#include <string>

namespace snug::os {

// It stays loaded until the process ends.
class SharedLibrary {
 public:
  // Throws if it, or a library that it needs, is missing.
  explicit SharedLibrary(const std::string& path);

  void* find(const std::string& symbol) const;  // null if it has none

 private:
  void* handle_;
};

}  // namespace snug::os
