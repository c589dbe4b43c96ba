// ASCII helpers for names and settings.
#pragma once

#include <string>
#include <string_view>

namespace snug {

inline constexpr std::size_t npos = std::string_view::npos;

inline std::string_view trimmed(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == npos) return text.substr(0, 0);
  return text.substr(first, text.find_last_not_of(blanks) + 1 - first);
}

inline std::string lower_case(std::string_view text) {
  std::string result(text);
  for (char& c : result) {
    if (c >= 'A' && c <= 'Z') c = static_cast<char>(c - 'A' + 'a');
  }
  return result;
}

// How a switch is turned on, in lower case.
inline bool means_yes(std::string_view word) { return word == "1" || word == "true" || word == "yes" || word == "on"; }

}  // namespace snug
