// Text that comes from stdin or a small file.
#pragma once

#include <filesystem>
#include <string>

#include "base/bytes.h"

namespace snug::cli {

// Some four million tokens.
inline constexpr Bytes max_input = 16 * MiB;

// All of stdin, exactly. Throws past `max_input`.
std::string read_standard_input();

// The path may be a pipe's. Throws past `limit`.
std::string read_small_file(const std::filesystem::path& path, Bytes limit);

// Likewise, as UTF-8, from that or UTF-16. Throws for anything else.
std::string read_text_file(const std::filesystem::path& path, Bytes limit);

}  // namespace snug::cli
