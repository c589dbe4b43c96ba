#include "grammar/characters.h"

#include "base/error.h"
#include "text/unicode.h"

namespace snug::grammar {
namespace {

constexpr Range surrogates{0xD800, 0xDFFF};

std::string in_class(char32_t code) {
  const auto number = static_cast<std::uint32_t>(code);
  if (code > 0xFF) return fmt::format("\\U{:08X}", number);
  const bool plain = code >= ' ' && code < 0x7F && std::u32string_view(U"[]\\^-").find(code) == std::string_view::npos;
  return plain ? text::to_utf8(code) : fmt::format("\\x{:02X}", number);
}

}  // namespace

Characters merged(Characters ranges) {
  std::ranges::sort(ranges);
  Characters result;
  for (const Range range : ranges) {
    if (result.empty() || range.first > result.back().last + 1) result.push_back(range);
    result.back().last = std::max(result.back().last, range.last);
  }
  return result;
}

Characters all_but(Characters ranges) {
  ranges.push_back(surrogates);
  Characters result;
  char32_t next = 0;
  for (const Range range : merged(std::move(ranges))) {
    if (range.first > next) result.push_back({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= last_character) result.push_back({next, last_character});
  return result;
}

Characters without(const Characters& ranges, const Characters& unwanted) {
  Characters outside = all_but(ranges);
  outside.insert(outside.end(), unwanted.begin(), unwanted.end());
  return all_but(std::move(outside));
}

std::string class_of(const Characters& ranges) {
  const bool negated = holds(ranges, last_character);
  std::string text = negated ? "[^" : "[";
  for (const Range range : negated ? all_but(ranges) : ranges) {
    text += in_class(range.first);
    if (range.last > range.first) text += '-' + in_class(range.last);
  }
  return text + ']';
}

std::u32string decoded(std::string_view text) {
  std::u32string codes;
  while (!text.empty()) {
    const text::Character character = text::first_character(text);
    if (!character.valid()) fail(Failure::usage, "a grammar can hold only UTF-8 text");
    codes += static_cast<char32_t>(character.code);
    text.remove_prefix(character.size);
  }
  return codes;
}

}  // namespace snug::grammar
