#pragma once

#include <filesystem>

#include "os/output_file.h"
#include "store/convert/convert.h"

namespace snug::store::convert {

// A file that is written anew, and never resumed.
class FileSink : public Sink {
 public:
  explicit FileSink(const std::filesystem::path& path) : file_(path) { file_.resize(0); }

  void write(Bytes offset, std::span<const std::byte> bytes) override { file_.write(offset, bytes); }
  void checkpoint(std::uint64_t /*tensors_done*/) override {}
  void sync() { file_.sync(); }

 private:
  os::OutputFile file_;
};

}  // namespace snug::store::convert
