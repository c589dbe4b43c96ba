#include "text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"

namespace snug::text {
namespace {

constexpr std::size_t max_character_bytes = 4;
constexpr auto nfc_options = static_cast<utf8proc_option_t>(UTF8PROC_STABLE | UTF8PROC_COMPOSE);

bool is_white_space(std::int32_t code) {
  if ((code >= '\t' && code <= '\r') || code == 0x85) return true;
  const utf8proc_category_t category = utf8proc_category(code);
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

int combining_class(std::int32_t code) { return utf8proc_get_property(code)->combining_class; }

// These never join what stands before them. utf8proc 2.8 believes that U+11A7 does, and loses it.
bool starts_afresh(std::int32_t code) { return code < 0x80 || code == 0x11A7; }

void decompose(std::int32_t code, std::vector<std::int32_t>& codes) {
  std::array<std::int32_t, 8> parts{};
  const utf8proc_ssize_t count = utf8proc_decompose_char(code, parts.data(), parts.size(), nfc_options, nullptr);
  SNUG_ASSERT(count >= 0 && count <= std::ssize(parts));
  codes.insert(codes.end(), parts.begin(), parts.begin() + count);
}

// utf8proc_map would do this too, but in time quadratic in the length of a run of marks.
void order_marks(std::vector<std::int32_t>& codes) {
  const auto is_starter = [](std::int32_t code) { return combining_class(code) == 0; };
  for (auto last = codes.begin(); last != codes.end();) {
    const auto first = std::find_if_not(last, codes.end(), is_starter);
    last = std::find_if(first, codes.end(), is_starter);
    if (last - first > 1) std::ranges::stable_sort(first, last, {}, combining_class);
  }
}

void compose(std::vector<std::int32_t>& codes, std::string& text) {
  order_marks(codes);
  codes.push_back(0);  // room for the terminator that utf8proc writes
  const utf8proc_ssize_t size = utf8proc_reencode(codes.data(), std::ssize(codes) - 1, nfc_options);
  SNUG_ASSERT(size >= 0);
  text.append(reinterpret_cast<const char*>(codes.data()), static_cast<std::size_t>(size));
}

}  // namespace

Character first_multibyte_character(std::string_view text) {
  std::int32_t code = 0;
  const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
  const utf8proc_ssize_t size = utf8proc_iterate(bytes, std::ssize(text), &code);
  return size > 0 ? Character{code, static_cast<std::size_t>(size)} : Character{};
}

std::string to_utf8(char32_t code) {
  std::array<utf8proc_uint8_t, max_character_bytes> bytes{};
  return {bytes.begin(), bytes.begin() + utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data())};
}

std::size_t valid_prefix_size(std::string_view text) {
  std::size_t size = 0;
  while (size < text.size()) {
    const Character character = first_character(text.substr(size));
    if (!character.valid()) break;
    size += character.size;
  }
  return size;
}

bool is_partial_character(std::string_view bytes) {
  // Whatever may follow a character's first bytes includes the lowest or the highest continuation byte.
  return std::ranges::any_of(std::array{'\x80', '\xBF'}, [&](char padding) {
    std::string padded(bytes);
    padded.resize(max_character_bytes, padding);
    return first_character(padded).size > bytes.size();
  });
}

std::string_view without_leading_white_space(std::string_view text) {
  while (!text.empty()) {
    const Character character = first_character(text);
    if (!character.valid() || !is_white_space(character.code)) break;
    text.remove_prefix(character.size);
  }
  return text;
}

std::string_view without_trailing_white_space(std::string_view text) {
  std::size_t end = 0;
  for (std::string_view rest = without_leading_white_space(text); !rest.empty();) {
    rest.remove_prefix(first_character(rest).size);
    end = text.size() - rest.size();
    rest = without_leading_white_space(rest);
  }
  return text.substr(0, end);
}

std::string to_nfc(std::string_view text) {
  std::string result;
  result.reserve(text.size());
  std::vector<std::int32_t> codes;
  while (!text.empty()) {
    const bool ascii_follows = text.size() == 1 || static_cast<unsigned char>(text[1]) < 0x80;
    if (ascii_follows) {
      result += text.front();
      text.remove_prefix(1);
      continue;
    }
    codes.clear();
    while (!text.empty()) {
      const Character character = first_character(text);
      if (!codes.empty() && starts_afresh(character.code)) break;
      decompose(character.code, codes);
      text.remove_prefix(character.size);
    }
    compose(codes, result);
  }
  return result;
}

std::string replaced(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t at = text.find(from); at != std::string_view::npos; at = text.find(from)) {
    result.append(text.substr(0, at)).append(to);
    text.remove_prefix(at + from.size());
  }
  return result.append(text);
}

}  // namespace snug::text
