#include "scheduler/model_files.h"

#include <algorithm>

#include "base/error.h"

namespace snug::scheduler {

ModelFiles files_of(const gguf::ModelFile& model) {
  ModelFiles files;
  for (const os::InputFile& part : model.parts) {
    files.paths.push_back(part.path().string());
    files.versions.push_back(part.version());
  }
  for (const gguf::Adapter& adapter : model.header.adapters) files.adapter_scales.push_back(adapter.scale);
  return files;
}

gguf::ModelFile open_again(const ModelFiles& files) {
  const auto check = [&](const os::InputFile& part, std::size_t index) {
    if (part.version() != files.versions.at(index)) fail("{} was changed or replaced while in use", files.paths[index]);
  };
  // Once before, so that a half-written file is not called damaged.
  for (std::size_t i = 0; i < files.paths.size(); ++i) check(os::InputFile(files.paths[i]), i);
  gguf::ModelFile model =
      gguf::open(std::vector<std::filesystem::path>(files.paths.begin(), files.paths.end()), files.adapter_scales);
  for (std::size_t i = 0; i < model.parts.size(); ++i) check(model.parts[i], i);
  return model;
}

std::filesystem::path largest_part(const ModelFiles& files) {
  return files.paths.at(std::ranges::max_element(files.versions, {}, &os::FileVersion::size) - files.versions.begin());
}

}  // namespace snug::scheduler
