// ASCII helpers for names, settings and the text of files.
#pragma once

#include <functional>
#include <string>
#include <string_view>

namespace snug {

inline constexpr std::size_t npos = std::string_view::npos;
inline constexpr std::string_view blanks = " \t\r\n";

inline bool is_blank(char c) { return blanks.find(c) != npos; }
inline bool is_ascii_digit(char c) { return c >= '0' && c <= '9'; }

inline std::string_view trimmed(std::string_view text) {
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

inline std::string_view without_byte_order_mark(std::string_view text) {
  return text.substr(text.starts_with("\xEF\xBB\xBF") ? 3 : 0);
}

// Each \r\n, and each \r alone, becomes \n.
std::string with_plain_line_ends(std::string_view text);

// Each %XX becomes its byte. Any other % stays.
std::string percent_decoded(std::string_view text);

// "a, b, c"
template <typename Items, typename NameOf>
std::string comma_separated(const Items& items, NameOf name_of) {
  std::string list;
  for (const auto& item : items) list.append(list.empty() ? "" : ", ").append(std::invoke(name_of, item));
  return list;
}

}  // namespace snug
