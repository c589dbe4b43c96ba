// Cuts a Go template into text and the words of its actions.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace snug::chat::go {

enum class Word : std::uint8_t { text, open, close, name, field, variable, string, number, mark, end };

struct Lexeme {
  Word kind;
  std::string text;  // a field's has no dot, and a string's no quotes or escapes
  int line;
  bool attached;  // no blank comes before it
};

// Leaves out comments and trimmed blanks. The last is Word::end. `line` is left at any fault.
std::vector<Lexeme> split(std::string_view source, int& line);

}  // namespace snug::chat::go
