// Reading and writing files as the store needs to.
#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "os/file.h"

namespace snug::store {

using Receiver = std::function<void(std::span<const std::byte>)>;

// Reads past the page cache.
void read_in_pieces(const os::InputFile& file, Bytes offset, Bytes size, const Receiver& receive);

// That is, of 1 MiB at most. The reader throws for a larger one.
bool is_small_file(const std::filesystem::path& path);
std::string read_small_file(const std::filesystem::path& path);

// After a crash `path` holds all of `text` or what it held before. `temporary` is on the same file system.
void replace_file(const std::filesystem::path& path, const std::filesystem::path& temporary, std::string_view text);

// 0 if there is no such file.
Bytes size_on_disk(const std::filesystem::path& path);

// Sorted. Empty if there is no such folder.
std::vector<std::filesystem::path> entries_of(const std::filesystem::path& folder);

}  // namespace snug::store
