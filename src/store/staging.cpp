#include "store/staging.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "gguf/reader.h"
#include "os/output_file.h"
#include "store/files.h"
#include "store/sha256.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

constexpr Bytes room_for_manifest = MiB;

std::string short_hash(std::string_view text) { return sha256_hex(text).substr(0, 16); }

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot create {}: {}", folder.string(), error.message());
}

// Inside blobs/, which may be on a disk of its own. Ollama prunes the files there, but not the folders.
fs::path make_partial_folder(const Layout& layout) {
  if (layout.directory().empty()) fail("there is no folder for models, since HOME is not set. Set SNUG_MODELS");
  fs::path folder = layout.blobs() / "partial";
  make_folder(folder);
  return folder;
}

Manifest readable_manifest(const Layout& layout, const Name& name) {
  try {
    return layout.manifest(name).value_or(Manifest{});
  } catch (const Error&) {
    return {};
  }
}

void remove_unused(const Layout& layout, std::vector<Layer> candidates) {
  try {
    for (const fs::path& path : layout.all_manifests()) {
      const std::string json = read_small_file(path);
      // A search of the text also finds a digest in a manifest of a kind that snug cannot read.
      std::erase_if(candidates, [&](const Layer& layer) { return json.find(layer.sha256) != std::string::npos; });
    }
  } catch (const Error&) {
    return;  // the unreadable manifest may need any of them
  }
  std::error_code ignored;
  for (const Layer& layer : candidates) fs::remove(layout.blob(layer), ignored);
}

}  // namespace

Staging::Staging(Layout layout, Name name, std::string_view version, const Progress& progress)
    : layout_(std::move(layout)),
      name_(std::move(name)),
      folder_(make_partial_folder(layout_)),
      key_(short_hash(lower_case(name_.text()))),
      prefix_(key_ + "-" + short_hash(version) + "-"),
      lock_(folder_ / (key_ + ".lock"), [&] { progress("waiting for another pull of this model", 0, 0); }) {
  remove_partials_but(prefix_);
}

fs::path Staging::partial(std::string_view label) const { return folder_ / (prefix_ + std::string(label)); }

void Staging::require_room(Bytes more) const {
  const Bytes needed = checked_add(more, room_for_manifest);
  const Bytes free = os::free_space(folder_);
  if (needed <= free) return;
  fail("{} needs {} more on the disk, but {} has {} free. Make room, or choose another folder with --models",
       name_.text(), format_bytes(needed), layout_.directory().string(), format_bytes(free));
}

void Staging::discard() const { remove_partials_but(""); }

void Staging::remove_partials_but(const std::string& prefix) const {
  for (const fs::path& path : entries_of(folder_)) {
    const std::string file = path.filename().string();
    if (file.starts_with(key_ + "-") && (prefix.empty() || !file.starts_with(prefix))) fs::remove(path);
  }
}

std::string Staging::config_of(const std::vector<StagedFile>& files, std::string_view source) const {
  Paths paths;
  for (const StagedFile& file : files) paths.push_back(file.path);
  try {
    return config_json(gguf::open(paths).header, source);
  } catch (const Error& error) {
    discard();
    fail("snug cannot read {}, so it was not kept: {}", name_.text(), error.what());
  }
}

Paths Staging::commit(const std::vector<StagedFile>& files, std::string_view source) const {
  const std::string config = config_of(files, source);
  Manifest manifest = {{std::string(config_media_type), sha256_hex(config), config.size()}, {}};

  // Keeps a pull of another name from deleting a blob that this manifest is about to use.
  const os::FileLock committing(folder_ / "commit.lock", [] {});
  replace_file(layout_.blob(manifest.config), partial("config"), config);
  Paths blobs;
  for (const StagedFile& file : files) {
    blobs.push_back(layout_.blob(file.layer));
    if (file.path != blobs.back()) os::move_into_place(file.path, blobs.back());
    if (!layout_.has_blob(file.layer)) fail("{} was deleted during the pull. Try again", blobs.back().string());
    manifest.layers.push_back(file.layer);
  }

  // A template or parameters that came through Ollama stay with the name.
  const Manifest previous = readable_manifest(layout_, name_);
  std::ranges::copy_if(previous.layers, std::back_inserter(manifest.layers), [&](const Layer& layer) {
    return layer.media_type != model_media_type && layer.media_type != adapter_media_type && layout_.has_blob(layer);
  });
  const fs::path path = layout_.manifest_path(name_);
  make_folder(path.parent_path());
  replace_file(path, layout_.manifests() / ".partial", to_json(manifest));

  discard();
  std::vector<Layer> replaced = previous.model_layers();
  if (!replaced.empty()) {
    replaced.push_back(previous.config);
    remove_unused(layout_, std::move(replaced));
  }
  return blobs;
}

}  // namespace snug::store
