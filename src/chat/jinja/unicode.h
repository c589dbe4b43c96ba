// Characters, classed as Python classes them.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace snug::chat::jinja {

// A byte that is not valid UTF-8 is a character of its own, with the code U+DC00 + byte, and is passed on unchanged.
struct Character {
  char32_t code;
  std::size_t size;
};

Character character_at(std::string_view text, std::size_t offset);
Character character_before(std::string_view text, std::size_t offset);
std::string utf8(char32_t code);

bool is_space(char32_t code);
bool is_line_break(char32_t code);
bool is_printable(char32_t code);
bool is_letter(char32_t code);
bool is_digit(char32_t code);
bool is_upper(char32_t code);
bool is_lower(char32_t code);

// One character may become several.
std::string to_upper(char32_t code);
std::string to_lower(char32_t code);
std::string to_title(char32_t code);

std::size_t skip_spaces(std::string_view text, std::size_t offset);
std::string_view without_trailing_spaces(std::string_view text);

}  // namespace snug::chat::jinja
