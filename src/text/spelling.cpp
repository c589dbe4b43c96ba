#include "text/spelling.h"

#include <array>
#include <charconv>
#include <cstdint>

#include "text/unicode.h"

namespace snug::text {
namespace {

// A printable Latin-1 character stands for itself. The other 68 bytes take the characters from U+0100 on.
constexpr auto byte_of_character = [] {
  std::array<std::int16_t, 256 + 68> bytes{};
  bytes.fill(-1);
  std::size_t next = 256;
  for (std::int16_t byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes[printable ? static_cast<std::size_t>(byte) : next++] = byte;
  }
  return bytes;
}();

}  // namespace

std::optional<char> fallback_byte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || !spelling.ends_with('>')) return std::nullopt;
  unsigned byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return std::nullopt;
  return static_cast<char>(byte);
}

bool append_byte_level(std::string_view spelling, std::string& bytes) {
  while (!spelling.empty()) {
    const Character character = first_character(spelling);
    const auto code = static_cast<std::size_t>(character.code);
    if (code >= byte_of_character.size() || byte_of_character[code] < 0) return false;
    bytes += static_cast<char>(byte_of_character[code]);
    spelling.remove_prefix(character.size);
  }
  return true;
}

}  // namespace snug::text
