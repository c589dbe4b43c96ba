// A template's source, cut into tokens, with its whitespace control applied.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace snug::chat::jinja {

struct Lexeme {
  enum class Kind : std::uint8_t { data, print_begin, block_begin, tag_end, name, string, integer, real, symbol, end };

  Kind kind;
  int line;
  std::string text;  // a string's escapes are resolved; a number has no underscores
};

// The last lexeme is `end`. `line` follows the progress, for the caller's error message.
std::vector<Lexeme> lex(std::string_view source, int& line);

}  // namespace snug::chat::jinja
