// Python's operations on strings. Every byte of a result is as trusted as the byte it came from.
#pragma once

#include "chat/jinja/value.h"

namespace snug::chat::jinja {

enum class Ends : std::uint8_t { left, right, both };
enum class Case : std::uint8_t { lower, upper, capitalized, title, title_filter };

// Byte offsets, or npos. `find_last` gives the last match that ends at or before `end`.
std::size_t find(std::string_view text, std::string_view part, std::size_t begin = 0);
std::size_t find_last(std::string_view text, std::string_view part, std::size_t end);

// `characters` and `separator` are none for whitespace. A negative limit is no limit.
Text strip(const Text& text, const Value& characters, Ends ends);
List split(const Text& text, const Value& separator, std::int64_t limit, Ends from);
List split_lines(const Text& text, bool keep_ends);
Text replace(const Text& text, std::string_view part, const Text& replacement, std::int64_t limit);
Text change_case(const Text& text, Case to);
Text repeat(const Text& text, std::int64_t count);
Text join(const List& strings, const Text& separator);

}  // namespace snug::chat::jinja
