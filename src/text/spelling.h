// How GGUF vocabularies write their tokens' bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace snug::text {

// SentencePiece writes a space as U+2581.
inline constexpr std::string_view space_mark = "\xE2\x96\x81";

// The byte that SentencePiece writes as "<0x0A>".
std::optional<char> fallback_byte(std::string_view spelling);

// Byte-level BPE writes each byte as a printable character. Appends the bytes to `bytes`; or some of them, and returns
// false, if a character stands for none.
bool append_byte_level(std::string_view spelling, std::string& bytes);

}  // namespace snug::text
