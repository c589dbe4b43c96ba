// Files. Every failure throws an Error that names the path and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>

#include "base/bytes.h"

namespace snug::os {

// Two that differ are of different files, or of a file that was written to in between.
struct FileVersion {
  std::uint64_t number = 0;
  Bytes size = 0;
  std::int64_t modified_nanoseconds = 0;

  bool operator==(const FileVersion&) const = default;
};

// A regular file, open for reading. Reads are thread-safe.
class InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  InputFile(InputFile&&) noexcept;
  InputFile& operator=(InputFile&&) noexcept;
  ~InputFile();

  const std::filesystem::path& path() const;
  Bytes size() const;           // as it was when opened
  FileVersion version() const;  // likewise

  // Throws if the file was written to or removed since it was opened. If not, what was read from it so far is sound.
  void check_unchanged() const;

  // Fills all of `into`. Meant for small reads: the system does not read ahead.
  void read(Bytes offset, std::span<std::byte> into) const;

  static constexpr Bytes direct_alignment = 4096;
  static constexpr Bytes direct_slack = 2 * direct_alignment;

  // Reads `size` bytes without adding them to the page cache, and returns where in `buffer` they lie.
  // `buffer` starts on `direct_alignment` and holds `size + direct_slack` bytes.
  std::span<const std::byte> read_direct(Bytes offset, Bytes size, std::span<std::byte> buffer) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::os
