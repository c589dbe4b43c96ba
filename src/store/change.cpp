#include "store/change.h"

#include <chrono>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "os/conventions.h"
#include "os/output_file.h"
#include "store/files.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

constexpr Bytes room_for_manifest = MiB;
constexpr std::string_view upload_prefix = "upload-";
constexpr std::chrono::hours upload_life(24);
constexpr std::string_view doubt_prefix = "doubt-";

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot create {}: {}", folder.string(), error.message());
}

// Adds their blobs to `candidates`.
void forget_old_uploads(const Layout& layout, std::vector<Layer>& candidates) {
  const auto expiry = fs::file_time_type::clock::now() - upload_life;
  for (const fs::path& path : entries_of(make_partial_folder(layout))) {
    const std::string file = path.filename().string();
    std::error_code error;
    if (!file.starts_with(upload_prefix) || fs::last_write_time(path, error) > expiry || error) continue;
    fs::remove(path, error);
    if (!path.has_extension()) candidates.push_back({.sha256 = file.substr(upload_prefix.size())});
  }
}

fs::path doubt_note(const Layout& layout, const Layer& blob) {
  return make_partial_folder(layout) / fmt::format("{}{}", doubt_prefix, blob.sha256);
}

// Notes that no name may be using the blob, so that a kill cannot leave it there for good.
void doubt(const Layout& layout, const Layer& blob) {
  try {
    const os::OutputFile note(doubt_note(layout, blob));
  } catch (const Error&) {
    return;  // a full disk must not stand in the way of a deletion
  }
}

void add_doubted(const Layout& layout, std::vector<Layer>& candidates) {
  for (const fs::path& path : entries_of(make_partial_folder(layout))) {
    const std::string file = path.filename().string();
    if (file.starts_with(doubt_prefix)) candidates.push_back({.sha256 = file.substr(doubt_prefix.size())});
  }
}

// A read that fails is no damage, and taking it for one would lose the name's template and leave its blobs behind.
Manifest manifest_at(const Layout& layout, const fs::path& path) {
  if (!is_small_file(path)) return {};
  const std::string json = layout.manifest_text(path);
  try {
    return parse_manifest(json);
  } catch (const Error&) {
    return {};
  }
}

std::vector<Layer> blobs_in_use(const Layout& layout, const Filing& filing) {
  if (!filing.link) return manifest_at(layout, filing.plain).blobs();
  std::vector<Layer> blobs;
  for (const fs::path& path : {*filing.link, filing.plain}) {
    if (!is_small_file(path)) continue;
    for (const std::string& digest : layout.digests_at(path)) blobs.push_back({.sha256 = digest});
  }
  return blobs;
}

void unfile(fs::path path) {
  fs::remove(path);
  // Only a folder that is empty goes. Windows would remove a junction to one that is not.
  std::error_code ignored;
  for (int level = 0; level < 3; ++level) {
    path = path.parent_path();
    if (fs::is_symlink(path) || !fs::is_empty(path, ignored) || !fs::remove(path, ignored)) break;
  }
}

}  // namespace

// Inside blobs/, which may be on a disk of its own. Ollama prunes the files there, but not the folders.
fs::path make_partial_folder(const Layout& layout) {
  if (layout.directory().empty())
    fail("there is no folder for models, since {} is not set. Set SNUG_MODELS", os::home_variable);
  fs::path folder = layout.blobs() / "partial";
  make_folder(folder);
  return folder;
}

void require_room(const Layout& layout, std::string_view who, Bytes more) {
  const Bytes needed = checked_add(more, room_for_manifest);
  const Bytes free = os::free_space(make_partial_folder(layout));
  if (needed <= free) return;
  fail("{} needs {} more on the disk, but {} has {} free. Make room, or choose another folder with --models", who,
       format_bytes(needed), layout.directory().string(), format_bytes(free));
}

fs::path upload_note(const Layout& layout, std::string_view sha256) {
  return make_partial_folder(layout) / fmt::format("{}{}", upload_prefix, sha256);
}

Change::Change(Layout layout)
    : layout_(std::move(layout)), lock_(make_partial_folder(layout_) / "commit.lock", [] {}) {}

Manifest Change::current(const Name& name) const { return manifest_at(layout_, layout_.manifest_path(name)); }

void Change::set(const Name& name, std::string_view manifest_json) const {
  for (const Layer& layer : parse_manifest(manifest_json).blobs()) {
    if (!layout_.has_blob(layer)) {
      fail("cannot write {}: {} is missing or does not hold {} bytes", name.text(), layout_.blob(layer).string(),
           layer.size);
    }
  }
  const Filing filing = layout_.filing(name);
  const std::vector<Layer> previous = blobs_in_use(layout_, filing);
  make_folder(filing.plain.parent_path());
  for (const Layer& layer : previous) doubt(layout_, layer);
  replace_file(filing.plain, layout_.manifests() / ".partial", manifest_json);
  if (filing.link) unfile(*filing.link);
  remove_unused(previous);
}

void Change::remove(const Name& name) const {
  const Filing filing = layout_.filing(name);
  const std::vector<Layer> previous = blobs_in_use(layout_, filing);
  for (const Layer& layer : previous) doubt(layout_, layer);
  unfile(filing.plain);
  if (filing.link) unfile(*filing.link);
  remove_unused(previous);
}

void Change::add_blob(const fs::path& file, const Layer& layer) const {
  if (!layout_.has_blob(layer)) doubt(layout_, layer);
  os::move_into_place(file, layout_.blob(layer));
}

void Change::add_upload(const fs::path& file, const std::string& sha256) const {
  const fs::path note = upload_note(layout_, sha256);
  replace_file(note, fs::path(note) += ".new", "");
  os::move_into_place(file, layout_.blob({.sha256 = sha256}));
}

void Change::remove_unused(std::vector<Layer> candidates) const {
  forget_old_uploads(layout_, candidates);
  add_doubted(layout_, candidates);
  if (candidates.empty()) return;
  std::vector<Layer> unused = candidates;
  try {
    for (const fs::path& path : layout_.all_manifests()) {
      if (fs::is_directory(path)) continue;
      const std::set<std::string> needed = layout_.digests_at(path);
      std::erase_if(unused, [&](const Layer& layer) { return needed.contains(layer.sha256); });
    }
  } catch (const Error&) {
    return;  // the unreadable manifest may need any of them
  }
  std::error_code error;
  for (const Layer& layer : unused) {
    fs::remove(layout_.blob(layer), error);
    if (error) std::erase_if(candidates, [&](const Layer& other) { return other.sha256 == layer.sha256; });
  }
  for (const Layer& settled : candidates) fs::remove(doubt_note(layout_, settled), error);
}

}  // namespace snug::store
