// The kernel's text files under /proc and /sys. Tests stand a folder of their own in for the root.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace snug::os {

class SystemFiles {
 public:
  SystemFiles() = default;
  explicit SystemFiles(std::string root) : root_(std::move(root)) {}

  // Empty where the file is missing or forbidden, as many are on any one kernel. Throws for a passing failure, which
  // must not be taken for the absence of a limit.
  std::string read(const std::string& path) const;

  // Empty after any failure: for figures that only inform.
  std::string read_if_possible(const std::string& path) const;

  // The number that the file starts with. None for "max" and "-1", which mean no limit.
  std::optional<std::uint64_t> number(const std::string& path) const;

 private:
  std::string root_;
};

// Empty pieces are left out.
std::vector<std::string_view> split(std::string_view text, char separator);

std::optional<std::uint64_t> leading_number(std::string_view text);

// The rest of the line that starts with `key`, after the blanks or the colon that follow it. Empty if there is none.
std::string_view value_of(std::string_view text, std::string_view key);

}  // namespace snug::os
