#include "store/text.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/strings.h"

namespace snug::store {

std::string printable(std::string_view text) {
  std::string result(trimmed(text).substr(0, 300));
  std::ranges::replace_if(
      result, [](unsigned char c) { return c < ' ' || c > '~'; }, '?');
  return result;
}

std::string listed(const std::vector<std::string>& items) {
  constexpr std::size_t most = 40;
  std::string list;
  for (std::size_t i = 0; i < std::min(items.size(), most); ++i) list += (i == 0 ? "" : ", ") + printable(items[i]);
  if (items.size() > most) list += fmt::format(" and {} more", items.size() - most);
  return list;
}

std::string setting(const char* variable) {
  const char* raw = std::getenv(variable);  // NOLINT(concurrency-mt-unsafe): snug never changes its environment
  std::string_view value = trimmed(raw == nullptr ? "" : raw);
  if (value.size() >= 2 && value.front() == value.back() && (value.front() == '"' || value.front() == '\'')) {
    value = value.substr(1, value.size() - 2);
  }
  return std::string(value);
}

void fail_as_not_kept(std::string_view what, const std::exception& cause) {
  fail("snug cannot read {}, so it was not kept: {}", what, cause.what());
}

}  // namespace snug::store
