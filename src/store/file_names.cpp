#include "store/file_names.h"

#include <fmt/core.h>

#include "base/strings.h"

namespace snug::store {
namespace {

bool names_a_device(std::string_view part) {
  const std::string stem = lower_case(part.substr(0, part.find('.')));
  const bool is_port =
      stem.size() == 4 && (stem.starts_with("com") || stem.starts_with("lpt")) && is_ascii_digit(stem.back());
  return is_port || stem == "con" || stem == "prn" || stem == "aux" || stem == "nul";
}

}  // namespace

std::string escaped_for_windows(std::string_view part) {
  std::string name;
  for (std::size_t i = 0; i < part.size(); ++i) {
    const bool unfit = part[i] == ':' || (i == 0 && names_a_device(part)) || part.substr(i) == ".";
    name += unfit ? fmt::format("%{:02X}", static_cast<int>(part[i])) : std::string(1, part[i]);
  }
  return name;
}

}  // namespace snug::store
