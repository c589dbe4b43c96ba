#include "plan/peers.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace snug::plan {

std::vector<std::string> distinct_names(const std::vector<std::string>& names) {
  std::vector<std::string> distinct;
  for (auto name = names.begin(); name != names.end(); ++name) {
    const auto earlier = std::count(names.begin(), name, *name);
    distinct.push_back(earlier == 0 ? *name : fmt::format("{} ({})", *name, earlier + 1));
  }
  return distinct;
}

double parse_link_speed(std::string_view text) {
  std::string size(trimmed(text));
  if (lower_case(size).ends_with("/s")) size.resize(size.size() - 2);
  bool in_bits = size.ends_with('b');
  for (const std::string_view unit : {"bit", "bps"}) {
    if (!lower_case(size).ends_with(unit)) continue;
    size.resize(size.size() - unit.size());
    size.push_back('B');
    in_bits = true;
  }
  try {
    // "1G" could be either.
    const double speed = static_cast<double>(parse_bytes(size)) / (in_bits ? 8 : 1);
    if (speed >= 1 && size.find_last_of("bB0123456789") == size.size() - 1) return speed;
  } catch (const Error&) {
  }
  fail(Failure::usage, "\"{}\" is not a speed such as 1Gbit/s or 125MB/s", text);
}

}  // namespace snug::plan
