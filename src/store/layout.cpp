#include "store/layout.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "os/conventions.h"
#include "store/file_names.h"
#include "store/files.h"
#include "store/sha256.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view links_folder = "manifests-v2";
constexpr std::string_view default_host_of_links = "ollama.com";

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

// Empty for a name that is typed with the links' default host, which in `manifests` is a name of its own.
fs::path locate_link(const fs::path& links, Name name) {
  if (lower_case(name.host) == default_host_of_links) return {};
  if (lower_case(name.host) == Name().host) name.host = default_host_of_links;
  if (!os::is_windows) name.host = escaped_for_windows(name.host);  // Ollama does so on every system
  return locate(links, name);
}

void add_digests(std::string_view text, std::set<std::string>& digests) {
  constexpr std::string_view hex = "0123456789abcdef";
  for (std::size_t start = text.find_first_of(hex); start != npos;) {
    const std::size_t end = text.find_first_not_of(hex, start);
    if (const std::string_view run = text.substr(start, end - start); is_sha256_hex(run)) digests.emplace(run);
    start = text.find_first_of(hex, end);
  }
}

Paths entries_four_deep(const fs::path& root) {
  Paths level = {root};
  for (int depth = 0; depth < 4; ++depth) {
    Paths next;
    for (const fs::path& folder : level) std::ranges::move(entries_of(folder), std::back_inserter(next));
    level = std::move(next);
  }
  return level;
}

}  // namespace

std::optional<Name> name_filed_at(fs::path path) {
  const bool linked = Layout::is_link(path);
  Name name;
  for (std::string* part : {&name.tag, &name.model, &name.space, &name.host}) {
    *part = percent_decoded(path.filename().string());  // no name holds a '%', so this suits every system
    path = path.parent_path();
  }
  if (linked && name.host == default_host_of_links) name.host = Name().host;
  return parse_name(fmt::format("{}/{}/{}:{}", name.host, name.space, name.model, name.tag));
}

void fail_as_without_gguf(const Name& name) { fail("{} is in the store, but has no GGUF file there", name.text()); }

bool Layout::has_blob(const Layer& layer) const {
  std::error_code error;
  return fs::file_size(blob(layer), error) == layer.size && !error;
}

fs::path Layout::links() const { return directory_ / links_folder; }

bool Layout::is_link(const fs::path& path) {
  return path.parent_path().parent_path().parent_path().parent_path().filename() == links_folder;
}

// Ollama files a model under the host as it was typed.
Name Layout::with_filed_host(const Name& name) const {
  const auto is_filed = [&](const Name& form) {
    return fs::exists(locate(manifests(), form)) || fs::exists(locate_link(links(), form));
  };
  const Name alias = {"huggingface.co", name.space, name.model, name.tag};
  return name.host == "hf.co" && !is_filed(name) && is_filed(alias) ? alias : name;
}

Filing Layout::filing(const Name& name) const {
  const Name filed = with_filed_host(name);
  const fs::path link = locate_link(links(), filed);
  return {locate(manifests(), filed), fs::exists(fs::symlink_status(link)) ? std::optional(link) : std::nullopt};
}

Paths Layout::all_manifests() const {
  Paths all = entries_four_deep(links());
  std::erase_if(all, [](const fs::path& link) { return !fs::exists(link); });  // an older Ollama has pruned its blob
  std::ranges::move(entries_four_deep(manifests()), std::back_inserter(all));
  return all;
}

std::string Layout::manifest_text(const fs::path& path) const {
  std::string json = read_small_file(path);
  for (const ListedManifest& listed : listed_manifests(json)) {
    if (!listed.inline_json.empty()) return listed.inline_json;
    const fs::path child = blob({.sha256 = listed.sha256});
    if (listed.is_gguf && is_small_file(child)) return read_small_file(child);
  }
  return json;
}

std::set<std::string> Layout::digests_at(const fs::path& path) const {
  const std::string json = read_small_file(path);
  std::set<std::string> digests = {sha256_hex(json)};
  std::set<std::string> read;
  for (const ListedManifest& listed : listed_manifests(json)) {
    const fs::path child = blob({.sha256 = listed.sha256});
    if (read.insert(listed.sha256).second && is_small_file(child)) add_digests(read_small_file(child), digests);
  }
  add_digests(json, digests);
  return digests;
}

std::optional<Manifest> Layout::manifest(const Name& name) const {
  if (directory_.empty()) return std::nullopt;
  const fs::path path = manifest_path(name);
  if (!fs::exists(path)) return std::nullopt;
  const std::string json = manifest_text(path);
  try {
    return parse_filed_manifest(json);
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
    if (files.empty()) fail_as_without_gguf(name);
  }
  return files;
}

std::optional<Paths> Layout::intact_model_files(const Name& name, std::string_view source) const {
  try {
    if (!source.empty()) {
      const std::optional<Manifest> found = manifest(name);
      if (!found || source_in_config(read_small_file(blob(found->config))) != source) return std::nullopt;
    }
    return model_files(name);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace snug::store
