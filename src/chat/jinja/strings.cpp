#include "chat/jinja/strings.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "chat/jinja/unicode.h"

namespace snug::chat::jinja {
namespace {

// Pays for each attempt, since a search can take the product of the two lengths.
bool matches_at(std::string_view text, std::size_t offset, std::string_view part) {
  const std::string_view rest = text.substr(offset);
  const auto* const stop = std::mismatch(part.begin(), part.end(), rest.begin(), rest.end()).first;
  Budget::spend(1 + static_cast<std::size_t>(stop - part.begin()) / 16);
  return stop == part.end();
}

// Moves a cut over the characters whose being whitespace equals `spaces`.
std::size_t pass(std::string_view text, std::size_t offset, bool forwards, bool spaces) {
  while (offset != (forwards ? text.size() : 0)) {
    const Character next = forwards ? character_at(text, offset) : character_before(text, offset);
    if (is_space(next.code) != spaces) break;
    offset = forwards ? offset + next.size : offset - next.size;
  }
  return offset;
}

List split_at_spaces(const Text& text, std::int64_t limit, bool forwards) {
  List parts;
  const std::size_t last = forwards ? text.size() : 0;
  std::size_t from = pass(text.view(), text.size() - last, forwards, true);
  while (from != last) {
    const std::size_t to = std::ssize(parts) == limit ? last : pass(text.view(), from, forwards, false);
    parts.emplace_back(text.slice(std::min(from, to), std::max(from, to)));
    from = pass(text.view(), to, forwards, true);
  }
  return parts;
}

List split_at(const Text& text, std::string_view separator, std::int64_t limit, bool forwards) {
  if (separator.empty()) fail("the separator is empty");
  List parts;
  std::size_t begin = 0;
  std::size_t end = text.size();
  while (std::ssize(parts) != limit) {
    const std::size_t found = forwards ? find(text.view(), separator, begin) : find_last(text.view(), separator, end);
    if (found == npos) break;
    if (forwards) {
      parts.emplace_back(text.slice(begin, found));
      begin = found + separator.size();
    } else {
      parts.emplace_back(text.slice(found + separator.size(), end));
      end = found;
    }
  }
  parts.emplace_back(text.slice(begin, end));
  return parts;
}

bool is_cased(char32_t code) { return is_upper(code) || is_lower(code); }

bool starts_word(Case to, std::string_view text, std::size_t offset) {
  if (to == Case::lower || to == Case::upper) return false;
  if (offset == 0 || to == Case::capitalized) return offset == 0;
  const char32_t previous = character_before(text, offset).code;
  if (to == Case::title) return !is_cased(previous);
  return is_space(previous) || std::u32string_view(U"-({[<").find(previous) != npos;
}

bool ends_word(std::string_view text, std::size_t begin, std::size_t end) {
  return begin > 0 && is_cased(character_before(text, begin).code) &&
         (end == text.size() || !is_cased(character_at(text, end).code));
}

}  // namespace

std::size_t find(std::string_view text, std::string_view part, std::size_t begin) {
  if (part.empty()) return begin;
  while (true) {
    const std::size_t candidate = text.find(part.front(), begin);
    Budget::spend_on_bytes(std::min(candidate, text.size()) - begin);
    if (candidate == npos || matches_at(text, candidate, part)) return candidate;
    begin = candidate + 1;
  }
}

std::size_t find_last(std::string_view text, std::string_view part, std::size_t end) {
  for (; end >= part.size(); --end) {
    if (matches_at(text, end - part.size(), part)) return end - part.size();
  }
  return npos;
}

Text strip(const Text& text, const Value& characters, Ends ends) {
  const std::string_view bytes = text.view();
  const auto goes = [&](Character character) {
    return characters.is(Type::none) ? is_space(character.code) : find(characters.view(), utf8(character.code)) != npos;
  };
  std::size_t begin = 0;
  std::size_t end = bytes.size();
  while (ends != Ends::right && begin < end && goes(character_at(bytes, begin)))
    begin += character_at(bytes, begin).size;
  while (ends != Ends::left && begin < end && goes(character_before(bytes, end)))
    end -= character_before(bytes, end).size;
  return text.slice(begin, end);
}

List split(const Text& text, const Value& separator, std::int64_t limit, Ends from) {
  const bool forwards = from == Ends::left;
  List parts = separator.is(Type::none) ? split_at_spaces(text, limit, forwards)
                                        : split_at(text, separator.view(), limit, forwards);
  if (!forwards) std::reverse(parts.begin(), parts.end());
  return parts;
}

List split_lines(const Text& text, bool keep_ends) {
  List lines;
  std::size_t begin = 0;
  for (std::size_t offset = 0, end = 0; offset < text.size(); offset = end) {
    const Character next = character_at(text.view(), offset);
    end += text.view().substr(offset).starts_with("\r\n") ? 2 : next.size;
    if (!is_line_break(next.code)) continue;
    lines.emplace_back(text.slice(begin, keep_ends ? end : offset));
    begin = end;
  }
  if (begin < text.size()) lines.emplace_back(text.slice(begin, text.size()));
  return lines;
}

Text replace(const Text& text, std::string_view part, const Text& replacement, std::int64_t limit) {
  Text result;
  std::size_t copied = 0;
  for (std::int64_t done = 0; done != limit; ++done) {
    std::size_t found = find(text.view(), part, copied);
    if (part.empty() && done > 0) found = copied < text.size() ? copied + character_at(text.view(), copied).size : npos;
    if (found == npos) break;
    result.append(text, copied, found);
    result.append(replacement);
    copied = found + part.size();
  }
  result.append(text, copied, text.size());
  return result;
}

Text change_case(const Text& text, Case to) {
  Text result;
  for (std::size_t offset = 0, end = 0; offset < text.size(); offset = end) {
    const auto [code, size] = character_at(text.view(), offset);
    end += size;
    const bool trusted = text.trusted(offset, end);
    if (starts_word(to, text.view(), offset)) {
      result.append(to == Case::title_filter ? to_upper(code) : to_title(code), trusted);
    } else if (to == Case::upper) {
      result.append(to_upper(code), trusted);
    } else {
      result.append(code == U'Σ' && ends_word(text.view(), offset, end) ? "ς" : to_lower(code), trusted);
    }
  }
  return result;
}

Text repeat(const Text& text, std::int64_t count) {
  Text result;
  for (; count > 0 && !text.empty(); --count) result.append(text);
  return result;
}

Text join(const List& strings, const Text& separator) {
  Text result;
  for (const Value& string : strings) {
    if (&string != strings.data()) result.append(separator);
    result.append(string.text());
  }
  return result;
}

}  // namespace snug::chat::jinja
