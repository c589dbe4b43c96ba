#include "store/layout.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "os/conventions.h"
#include "store/file_names.h"
#include "store/files.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// The entries of `folders` that are called `part` in any letter case, exact matches first.
Paths children_called(const Paths& folders, const std::string& part) {
  Paths found;
  for (const fs::path& folder : folders) {
    for (const fs::path& entry : entries_of(folder)) {
      if (lower_case(entry.filename().string()) == lower_case(part)) found.push_back(entry);
    }
  }
  std::ranges::stable_partition(found, [&](const fs::path& path) { return path.filename() == part; });
  return found;
}

// Follows the name as far as the store has it.
fs::path locate(const fs::path& manifests, const Name& name) {
  Paths places = {manifests};
  for (const std::string& typed : {name.host, name.space, name.model, name.tag}) {
    const std::string part = os::is_windows ? escaped_for_windows(typed) : typed;
    const Paths found = children_called(places, part);
    places = found.empty() ? Paths{places.front() / part} : found;
  }
  return places.front();
}

}  // namespace

bool Layout::has_blob(const Layer& layer) const {
  std::error_code error;
  return fs::file_size(blob(layer), error) == layer.size && !error;
}

fs::path Layout::manifest_path(const Name& name) const {
  fs::path path = locate(manifests(), name);
  if (name.host != "hf.co" || fs::exists(path)) return path;
  // Ollama files a model under the host as it was typed.
  const fs::path alias = locate(manifests(), {"huggingface.co", name.space, name.model, name.tag});
  return fs::exists(alias) ? alias : path;
}

Paths Layout::all_manifests() const {
  Paths level = {manifests()};
  for (int depth = 0; depth < 4; ++depth) {
    Paths next;
    for (const fs::path& folder : level) std::ranges::move(entries_of(folder), std::back_inserter(next));
    level = std::move(next);
  }
  return level;
}

std::optional<Manifest> Layout::manifest(const Name& name) const {
  if (directory_.empty()) return std::nullopt;
  const fs::path path = manifest_path(name);
  if (!fs::exists(path)) return std::nullopt;
  const std::string json = read_small_file(path);
  try {
    return parse_manifest(json);
  } catch (const Error& error) {
    fail("the manifest {} is damaged: {}", path.string(), error.what());
  }
}

std::optional<Paths> Layout::model_files(const Name& name) const {
  const std::optional<Manifest> found = manifest(name);
  if (!found) return std::nullopt;
  Paths files;
  for (const std::string_view media_type : {model_media_type, projector_media_type, adapter_media_type}) {
    for (const Layer& layer : found->layers) {
      if (layer.media_type != media_type) continue;
      if (!has_blob(layer)) {
        fail("{} is damaged: {} is missing or does not hold {} bytes", name.text(), blob(layer).string(), layer.size);
      }
      files.push_back(blob(layer));
    }
    if (files.empty()) fail("{} is in the store, but has no GGUF file there", name.text());
  }
  return files;
}

std::optional<Paths> Layout::intact_model_files(const Name& name, std::string_view source) const {
  try {
    const std::optional<Manifest> found = manifest(name);
    if (!found) return std::nullopt;
    if (!source.empty() && source_in_config(read_small_file(blob(found->config))) != source) return std::nullopt;
    return model_files(name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace snug::store
