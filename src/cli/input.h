// Text that comes from stdin or a small file.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "os/memory.h"

namespace snug::cli {

// Some four million tokens.
inline constexpr Bytes max_input = 16 * MiB;

// Windows PowerShell writes UTF-16 with a byte order mark. That becomes UTF-8, and other bytes stay as they are.
std::string without_utf16(std::string bytes);

// All of stdin, exactly. Throws past `max_input`.
std::string read_standard_input();

// The path may be a pipe's. Throws past `limit`.
std::string read_small_file(const std::filesystem::path& path, Bytes limit);

// Likewise, as UTF-8, from that or UTF-16. Throws for anything else.
std::string read_text_file(const std::filesystem::path& path, Bytes limit);

// Throws Failure::memory unless a text of this size can be turned into tokens.
void require_room_for_input(Bytes size, const os::HostMemory& memory);

}  // namespace snug::cli
