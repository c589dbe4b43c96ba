// Writing files so that they survive a crash. Every failure throws an Error that names the path and the cause.
#pragma once

#include <cstddef>
#include <filesystem>
#include <span>

#include "base/bytes.h"

namespace snug::os {

// What is written goes to the disk as it comes and then leaves the page cache, where dirty pages would count against a
// container's memory limit.
class OutputFile {
 public:
  // Creates the file, or keeps what it holds.
  explicit OutputFile(std::filesystem::path path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(Bytes offset, std::span<const std::byte> data);
  void resize(Bytes size);

  // Returns once everything written would survive a power cut.
  void sync();

 private:
  void write_behind();

  std::filesystem::path path_;
  int descriptor_ = -1;
  Bytes dirty_ = 0;  // written since the last `write_behind`
};

// Replaces `to` in one step, which survives a power cut. Both are on one file system.
void move_into_place(const std::filesystem::path& from, const std::filesystem::path& to);

// What this user may still write to the file system that holds `directory`.
Bytes free_space(const std::filesystem::path& directory);

}  // namespace snug::os
