// The little that tokenizers need to know about UTF-8 text.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

namespace snug::text {

inline constexpr std::string_view replacement_character = "\xEF\xBF\xBD";

struct Character {
  std::int32_t code = -1;
  std::size_t size = 1;  // an invalid byte stands alone

  bool valid() const { return code >= 0; }
};

Character first_multibyte_character(std::string_view text);

// `text` is not empty.
inline Character first_character(std::string_view text) {
  const auto byte = static_cast<unsigned char>(text.front());
  return byte < 0x80 ? Character{byte, 1} : first_multibyte_character(text);
}

// The bytes of a character, or of a surrogate as if it were one.
std::string to_utf8(char32_t code);

// The bytes before the first that is not UTF-8.
std::size_t valid_prefix_size(std::string_view text);

// Whether more bytes could make one character of these.
bool is_partial_character(std::string_view bytes);

std::string_view without_leading_white_space(std::string_view text);
std::string_view without_trailing_white_space(std::string_view text);

// `text` is valid UTF-8.
std::string to_nfc(std::string_view text);

// Every `from`, which is not empty, becomes `to`.
std::string replaced(std::string_view text, std::string_view from, std::string_view to);

}  // namespace snug::text
