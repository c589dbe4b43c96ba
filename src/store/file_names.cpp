#include "store/file_names.h"

#include <fmt/core.h>

#include <charconv>

#include "base/strings.h"

namespace snug::store {
namespace {

bool names_a_device(std::string_view part) {
  const std::string stem = lower_case(part.substr(0, part.find('.')));
  const bool is_port = stem.size() == 4 && (stem.starts_with("com") || stem.starts_with("lpt")) && stem.back() >= '0' &&
                       stem.back() <= '9';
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

std::string without_escapes(std::string_view file_name) {
  std::string part;
  for (std::size_t i = 0; i < file_name.size(); ++i) {
    const std::string_view digits = file_name.substr(i + 1, 2);
    char code = 0;
    const bool is_escape = file_name[i] == '%' && digits.size() == 2 &&
                           std::from_chars(digits.data(), digits.data() + 2, code, 16).ptr == digits.data() + 2;
    part += is_escape ? code : file_name[i];
    if (is_escape) i += 2;
  }
  return part;
}

}  // namespace snug::store
