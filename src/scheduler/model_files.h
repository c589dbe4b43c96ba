// A model's files as one process found them, so that another can be sure of reading the same.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "gguf/reader.h"
#include "os/file.h"

namespace snug::scheduler {

struct ModelFiles {
  std::vector<std::string> paths;  // of all its parts
  std::vector<os::FileVersion> versions;
  std::vector<float> adapter_scales;

  bool operator==(const ModelFiles&) const = default;
};

ModelFiles files_of(const gguf::ModelFile& model);

// Throws if a part is no longer what it was.
gguf::ModelFile open_again(const ModelFiles& files);

std::filesystem::path largest_part(const ModelFiles& files);

}  // namespace snug::scheduler
