// Sets of Unicode characters.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <vector>

namespace snug::grammar {

inline constexpr char32_t last_character = 0x10FFFF;

struct Range {
  char32_t first = 0;
  char32_t last = 0;

  auto operator<=>(const Range&) const = default;
};

using Characters = std::vector<Range>;

// In order, and with no two that touch.
Characters merged(Characters ranges);

// Never holds a surrogate, which UTF-8 cannot spell.
Characters all_but(Characters ranges);

Characters without(const Characters& ranges, const Characters& unwanted);

inline bool holds(const Characters& ranges, char32_t code) {
  return std::ranges::any_of(ranges, [&](Range range) { return range.first <= code && code <= range.last; });
}

// As a class of GBNF.
std::string class_of(const Characters& ranges);

// Throws Failure::usage for text that is not UTF-8.
std::u32string decoded(std::string_view text);

}  // namespace snug::grammar
