#include "chat/jinja/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "chat/jinja/budget.h"
#include "text/unicode.h"

namespace snug::chat::jinja {
namespace {

constexpr char32_t stray_bytes = 0xDC00;

utf8proc_int32_t point(char32_t code) { return static_cast<utf8proc_int32_t>(code); }
utf8proc_category_t category(char32_t code) { return utf8proc_category(point(code)); }
std::string encoded(utf8proc_int32_t code) { return utf8(static_cast<char32_t>(code)); }

// utf8proc maps one character to one, but its case folding knows those that expand, such as ß and ligatures.
std::string raised(char32_t code, utf8proc_int32_t (*first)(utf8proc_int32_t), bool all) {
  std::array<utf8proc_int32_t, 4> folded{};
  const auto count = utf8proc_decompose_char(point(code), folded.data(), folded.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || is_upper(code)) return encoded(first(point(code)));
  std::string result = encoded(first(folded[0]));
  for (std::size_t i = 1; i < static_cast<std::size_t>(count); ++i) {
    result += encoded(all ? utf8proc_toupper(folded.at(i)) : folded.at(i));
  }
  return result;
}

}  // namespace

Character character_at(std::string_view text, std::size_t offset) {
  Budget::spend();
  const text::Character character = text::first_character(text.substr(offset));
  if (!character.valid()) return {stray_bytes + static_cast<unsigned char>(text[offset]), 1};
  return {static_cast<char32_t>(character.code), character.size};
}

Character character_before(std::string_view text, std::size_t offset) {
  text = text.substr(0, offset);
  std::size_t size = 1;
  while (size < std::min<std::size_t>(4, offset) && (text[offset - size] & 0xC0) == 0x80) ++size;
  const Character found = character_at(text, offset - size);
  return found.size == size ? found : character_at(text, offset - 1);
}

std::string utf8(char32_t code) {
  if (code >= stray_bytes + 0x80 && code <= stray_bytes + 0xFF) return {static_cast<char>(code - stray_bytes)};
  return text::to_utf8(code);
}

bool is_space(char32_t code) {
  return code == '\t' || code == 0x1F || is_line_break(code) || category(code) == UTF8PROC_CATEGORY_ZS;
}

bool is_line_break(char32_t code) {
  return std::u32string_view(U"\n\v\f\r\x1C\x1D\x1E\x85\u2028\u2029").find(code) != std::u32string_view::npos;
}

bool is_printable(char32_t code) {
  return code == ' ' || (category(code) != UTF8PROC_CATEGORY_CN && category(code) < UTF8PROC_CATEGORY_ZS);
}

bool is_letter(char32_t code) {
  return category(code) >= UTF8PROC_CATEGORY_LU && category(code) <= UTF8PROC_CATEGORY_LO;
}

bool is_digit(char32_t code) { return category(code) == UTF8PROC_CATEGORY_ND; }
bool is_upper(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LU; }
bool is_lower(char32_t code) { return category(code) == UTF8PROC_CATEGORY_LL; }

std::string to_upper(char32_t code) { return raised(code, utf8proc_toupper, true); }
std::string to_title(char32_t code) { return raised(code, utf8proc_totitle, false); }
std::string to_lower(char32_t code) { return code == U'İ' ? "i\u0307" : encoded(utf8proc_tolower(point(code))); }

std::size_t skip_spaces(std::string_view text, std::size_t offset) {
  while (offset < text.size()) {
    const Character next = character_at(text, offset);
    if (!is_space(next.code)) break;
    offset += next.size;
  }
  return offset;
}

std::string_view without_trailing_spaces(std::string_view text) {
  while (!text.empty()) {
    const Character last = character_before(text, text.size());
    if (!is_space(last.code)) break;
    text.remove_suffix(last.size);
  }
  return text;
}

}  // namespace snug::chat::jinja
