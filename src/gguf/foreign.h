#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace snug::gguf {

inline constexpr std::size_t bytes_to_recognise = 256;

// From the start of a file that is not a GGUF: what it is instead, and what to do about it.
std::string describe_foreign(std::string_view start);

}  // namespace snug::gguf
