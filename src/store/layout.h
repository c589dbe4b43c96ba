// Where things lie in a store: manifests/HOST/NAMESPACE/MODEL/TAG and blobs/sha256-HEX. Nothing here writes.
// Newer Ollamas file a name in manifests-v2 instead, as a link to a blob, and such a link outranks a plain manifest.
#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "store/manifest.h"
#include "store/name.h"

namespace snug::store {

using Paths = std::vector<std::filesystem::path>;

// The name that is filed at one of a Layout's paths. Nothing for a stray file.
std::optional<Name> name_filed_at(std::filesystem::path path);

[[noreturn]] void fail_as_without_gguf(const Name& name);

// Where a name is filed, in any letter case, or else where it would go.
struct Filing {
  std::filesystem::path plain;
  std::optional<std::filesystem::path> link;  // even if it dangles

  std::filesystem::path in_force() const { return link && std::filesystem::exists(*link) ? *link : plain; }
};

class Layout {
 public:
  explicit Layout(std::filesystem::path directory) : directory_(std::move(directory)) {}

  const std::filesystem::path& directory() const { return directory_; }
  std::filesystem::path manifests() const { return directory_ / "manifests"; }
  std::filesystem::path blobs() const { return directory_ / "blobs"; }

  std::filesystem::path blob(const Layer& layer) const { return blobs() / ("sha256-" + layer.sha256); }
  bool has_blob(const Layer& layer) const;

  Filing filing(const Name& name) const;
  std::filesystem::path manifest_path(const Name& name) const { return filing(name).in_force(); }
  static bool is_link(const std::filesystem::path& path);

  // The links come first, so a name may come twice.
  Paths all_manifests() const;

  // The manifest that is filed at `path`: of a list of them, the one for GGUF files.
  std::string manifest_text(const std::filesystem::path& path) const;

  // The SHA-256 of each blob that the name at `path` needs, even if its manifest is of a kind that snug cannot read.
  std::set<std::string> digests_at(const std::filesystem::path& path) const;

  // Nothing if the store has no such name. Throws if the manifest is damaged.
  std::optional<Manifest> manifest(const Name& name) const;

  // The model's GGUF files. Nothing if the store has no such name. Throws if the model cannot be used.
  std::optional<Paths> model_files(const Name& name) const;

  // For a model that can be fetched again: nothing, rather than an error, if it is damaged. If `source` is given, the
  // model must have been converted from it.
  std::optional<Paths> intact_model_files(const Name& name, std::string_view source = {}) const;

 private:
  std::filesystem::path links() const;
  Name with_filed_host(const Name& name) const;

  std::filesystem::path directory_;
};

}  // namespace snug::store
