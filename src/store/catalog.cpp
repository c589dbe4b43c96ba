#include "store/catalog.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "store/files.h"
#include "store/sha256.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// A model runs without its config.
std::string config_text(const Layout& layout, const Manifest& manifest) {
  return layout.has_blob(manifest.config) ? read_small_file(layout.blob(manifest.config)) : "";
}

std::chrono::system_clock::time_point modified_at(const fs::path& path) {
  return std::chrono::time_point_cast<std::chrono::system_clock::duration>(
      std::chrono::file_clock::to_sys(fs::last_write_time(path)));
}

Entry read_entry(const Layout& layout, const Name& name, const fs::path& path) {
  const std::string json = layout.manifest_text(path);
  const Manifest manifest = parse_filed_manifest(json);
  Entry entry = {name.tagged(), sha256_hex(json), manifest.config.size, modified_at(path),
                 details_in_config(config_text(layout, manifest))};
  for (const Layer& layer : manifest.layers) entry.size = checked_add(entry.size, layer.size);
  return entry;
}

Paths blobs_of(const Layout& layout, const Manifest& manifest, std::string_view media_type) {
  Paths paths;
  for (const Layer& layer : manifest.layers) {
    if (layer.media_type == media_type) paths.push_back(layout.blob(layer));
  }
  return paths;
}

}  // namespace

Listing list_models(const Layout& layout, std::string_view prefix) {
  Listing listing;
  if (layout.directory().empty()) return listing;
  std::set<std::string> linked;
  for (const fs::path& path : layout.all_manifests()) {
    const std::optional<Name> name = name_filed_at(path);
    if (!name) continue;
    const std::string key = lower_case(name->tagged());
    if (!key.starts_with(lower_case(trimmed(prefix))) || linked.contains(key)) continue;
    if (Layout::is_link(path)) linked.insert(key);
    try {
      listing.entries.push_back(read_entry(layout, *name, path));
    } catch (const std::runtime_error& error) {
      if (!fs::exists(path)) continue;  // it was deleted just now
      listing.faults.push_back(fmt::format("the manifest of {} is damaged: {}", name->tagged(), error.what()));
    }
  }
  std::ranges::stable_sort(listing.entries, std::greater(), &Entry::modified);
  return listing;
}

Definition read_definition(const Layout& layout, const Manifest& manifest) {
  Definition definition = definition_in_config(config_text(layout, manifest));
  for (const Layer& layer : manifest.layers) {
    if (!is_definition(layer)) continue;
    const std::string text = read_small_file(layout.blob(layer));
    try {
      read_definition_layer(layer, text, definition);
    } catch (const Error& error) {
      fail("{} is damaged: {}", layout.blob(layer).string(), error.what());
    }
  }
  return definition;
}

Description describe_files(std::string name, Paths files) {
  const auto header = std::make_shared<const gguf::Header>(gguf::open(files).header);
  const auto modified = modified_at(files.front());
  const gguf::Metadata& metadata = header->metadata;
  const std::string family(metadata.text("general.architecture").value_or(""));
  return {.name = std::move(name),
          .files = std::move(files),
          .details = details_of(*header),
          .context_length = metadata.integer(family + ".context_length").value_or(0),
          .embedding_length = metadata.integer(family + ".embedding_length").value_or(0),
          .jinja_template = std::string(metadata.text("tokenizer.chat_template").value_or("")),
          .header = header,
          .modified = modified};
}

Description describe_manifest(const Layout& layout, const Name& name, const Manifest& manifest) {
  Paths files = blobs_of(layout, manifest, model_media_type);
  if (files.empty()) fail_as_without_gguf(name);
  Description description = describe_files(name.tagged(), std::move(files));
  description.projectors = blobs_of(layout, manifest, projector_media_type);
  description.adapters = blobs_of(layout, manifest, adapter_media_type);
  description.definition = read_definition(layout, manifest);
  description.modified = modified_at(layout.manifest_path(name));
  return description;
}

}  // namespace snug::store
