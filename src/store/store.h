// From what a user calls a model to the files that hold it.
#pragma once

#include <filesystem>
#include <optional>
#include <string_view>
#include <vector>

#include "base/progress.h"

namespace snug::store {

struct LocalModel {
  std::vector<std::filesystem::path> files;  // as gguf::open takes them
};

// MODEL is a GGUF file's path, a safetensors folder's path, a name in the store, or hf.co/OWNER/REPO[:QUANT].
class Store {
 public:
  // OLLAMA_MODELS, or else ~/.ollama/models.
  static std::filesystem::path default_directory();

  explicit Store(std::filesystem::path directory);

  // Neither downloads nor converts.
  std::optional<LocalModel> find(std::string_view model) const;

  // Downloads or converts the model, unless the store has its newest version.
  LocalModel pull(std::string_view model, const Progress& progress) const;

  // `find`, or else `pull`.
  LocalModel obtain(std::string_view model, const Progress& progress) const;

 private:
  std::filesystem::path directory_;
};

}  // namespace snug::store
