#include "store/staging.h"

#include <algorithm>
#include <system_error>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "gguf/adapter.h"
#include "gguf/format.h"
#include "gguf/parser.h"
#include "os/output_file.h"
#include "store/change.h"
#include "store/files.h"
#include "store/sha256.h"
#include "store/text.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

std::string short_hash(std::string_view text) { return sha256_hex(text).substr(0, 16); }

void place(const Change& change, const Layout& layout, const std::vector<StagedFile>& files) {
  for (const auto& [layer, path] : files) {
    if (path != layout.blob(layer) && fs::exists(path)) change.add_blob(path, layer);
  }
}

}  // namespace

std::string_view media_type_of(const fs::path& path) {
  const gguf::Header header = gguf::parse_header(os::InputFile(path), gguf::max_header_size);
  if (gguf::is_adapter(header.metadata)) return adapter_media_type;
  return gguf::is_projector(header.metadata) ? projector_media_type : model_media_type;
}

StagedFile hashed(const fs::path& path, std::string_view media_type, const Progress& progress) {
  const Sha256 hash = hash_file(path, "hashing", progress);
  return {{std::string(media_type), hash.hex(), hash.size()}, path};
}

Staging::Staging(Layout layout, Name name, std::string_view version, const Progress& progress)
    : layout_(std::move(layout)),
      name_(std::move(name)),
      folder_(make_partial_folder(layout_)),
      key_(short_hash(lower_case(name_.text()))),
      prefix_(key_ + "-" + short_hash(version) + "-"),
      lock_(folder_ / (key_ + ".lock"), [&] { progress("waiting for another pull of this model", 0, 0); }) {
  remove_partials_but(prefix_);
}

// A link that stayed would keep a blob's room after its deletion.
Staging::~Staging() {
  std::error_code ignored;
  for (const fs::path& link : held_) fs::remove(link, ignored);
}

fs::path Staging::partial(std::string_view label) const { return folder_ / (prefix_ + std::string(label)); }

std::optional<fs::path> Staging::hold(const Layer& layer) const {
  const fs::path link = partial("held-" + layer.sha256);
  std::error_code error;
  fs::remove(link);
  if (!layout_.has_blob(layer)) return std::nullopt;
  fs::create_hard_link(fs::canonical(layout_.blob(layer), error), link, error);
  if (!error) return held_.emplace_back(link);
  // Without hard links a deletion makes the commit fail, and the store stays whole.
  return layout_.has_blob(layer) ? std::optional(layout_.blob(layer)) : std::nullopt;
}

void Staging::require_room(Bytes more) const { store::require_room(layout_, name_.text(), more); }

void Staging::discard() const { remove_partials_but(""); }

void Staging::remove_partials_but(const std::string& prefix) const {
  for (const fs::path& path : entries_of(folder_)) {
    const std::string file = path.filename().string();
    if (file.starts_with(key_ + "-") && (prefix.empty() || !file.starts_with(prefix))) fs::remove(path);
  }
}

gguf::ModelFile Staging::open_model(const std::vector<StagedFile>& files) const {
  Paths paths;
  for (const StagedFile& file : files) {
    if (file.layer.media_type == model_media_type) paths.push_back(file.path);
  }
  try {
    return gguf::open(paths);
  } catch (const Error& error) {
    discard();
    fail_as_not_kept(name_.text(), error);
  }
}

std::string Staging::config_of(const std::vector<StagedFile>& files, std::string_view source) const {
  const gguf::ModelFile model = open_model(files);
  try {
    return config_json(model.header, source);
  } catch (const Error& error) {
    discard();
    fail_as_not_kept(name_.text(), error);
  }
}

Paths Staging::commit(const std::vector<StagedFile>& files, std::string_view source) const {
  const std::string config = config_of(files, source);
  Manifest manifest = {{std::string(config_media_type), sha256_hex(config), config.size()}, {}};
  replace_file(partial("config"), partial("text"), config);

  const Change change(layout_);
  change.add_blob(partial("config"), manifest.config);
  place(change, layout_, files);
  Paths blobs;
  for (const StagedFile& file : files) {
    if (!is_definition(file.layer)) blobs.push_back(layout_.blob(file.layer));
    manifest.layers.push_back(file.layer);
  }

  // A template or parameters that came through Ollama stay with the name.
  std::ranges::copy_if(change.current(name_).layers, std::back_inserter(manifest.layers), [&](const Layer& layer) {
    const bool replaced =
        std::ranges::any_of(files, [&](const auto& file) { return file.layer.media_type == layer.media_type; });
    return !replaced && layer.media_type != adapter_media_type && layout_.has_blob(layer);
  });
  discard();  // first, since a pull that finds the name up to date would not come back to do it
  change.set(name_, to_json(manifest));
  return blobs;
}

Paths Staging::commit_manifest(const std::vector<StagedFile>& files, std::string_view json) const {
  config_of(files, "");
  const Change change(layout_);
  place(change, layout_, files);
  discard();
  change.set(name_, json);
  return layout_.model_files(name_).value_or(Paths{});
}

// Hashes first, since a file that the store has needs no room.
StagedFile stage_file(const Staging& staging, const fs::path& path, std::string_view media_type,
                      const Progress& progress) {
  const os::InputFile file(path);
  const Sha256 hash = hash_file(path, "hashing " + printable(path.filename().string()), progress);
  const Layer layer = {std::string(media_type), hash.hex(), hash.size()};
  if (const auto held = staging.hold(layer)) return {layer, *held};

  const fs::path copy = staging.partial(layer.sha256);
  fs::remove(copy);
  staging.require_room(layer.size);
  os::OutputFile output(copy);
  const std::string step = "copying " + printable(path.filename().string());
  Bytes done = 0;
  read_in_pieces(file, 0, file.size(), [&](std::span<const std::byte> piece) {
    output.write(done, piece);
    progress(step, done += piece.size(), file.size());
  });
  output.sync();
  file.check_unchanged();
  return {layer, copy};
}

StagedFile stage_text(const Staging& staging, const std::string& media_type, const std::string& text) {
  if (text.size() > MiB) fail(Failure::usage, "the layer {} would be larger than 1 MiB", media_type);
  const Layer layer = {media_type, sha256_hex(text), text.size()};
  const std::filesystem::path path = staging.partial(layer.sha256);
  replace_file(path, staging.partial("text"), text);
  return {layer, path};
}

}  // namespace snug::store
