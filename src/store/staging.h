// The only way into the store. A model's files grow in blobs/partial, and enter the store when all are whole.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "os/file_lock.h"
#include "store/layout.h"

namespace snug::store {

struct StagedFile {
  Layer layer;
  std::filesystem::path path;  // a partial file, or what `hold` gave
};

// Whether a GGUF file holds weights, a projector or an adapter.
std::string_view media_type_of(const std::filesystem::path& path);

// Of a partial file that is whole now.
StagedFile hashed(const std::filesystem::path& path, std::string_view media_type, const Progress& progress);

class Staging {
 public:
  // Waits for any other pull of `name`. What earlier pulls left is kept only if they had this `version` too.
  Staging(Layout layout, Name name, std::string_view version, const Progress& progress);
  Staging(const Staging&) = delete;
  Staging& operator=(const Staging&) = delete;
  ~Staging();

  const Layout& layout() const { return layout_; }

  // A file that outlives a failed pull.
  std::filesystem::path partial(std::string_view label) const;

  // If the store has the blob: a path to it that stays good even if the last name that uses it is deleted meanwhile.
  std::optional<std::filesystem::path> hold(const Layer& layer) const;

  // Throws unless the disk has room for `more` bytes.
  void require_room(Bytes more) const;

  void discard() const;

  // Throws, and discards the files, unless those of the weights open as one GGUF model.
  gguf::ModelFile open_model(const std::vector<StagedFile>& files) const;
  std::string config_of(const std::vector<StagedFile>& files, std::string_view source) const;

  // Checks that the files open as one GGUF model, moves them into the store, writes the manifest, and deletes the blobs
  // that only the name's previous version used. `source` is for the config. Returns the GGUF blobs.
  Paths commit(const std::vector<StagedFile>& files, std::string_view source) const;

  // Likewise, for a manifest that is kept as it is. `files` are all its blobs. Returns the GGUF ones.
  Paths commit_manifest(const std::vector<StagedFile>& files, std::string_view json) const;

 private:
  void remove_partials_but(const std::string& prefix) const;

  Layout layout_;
  Name name_;
  std::filesystem::path folder_;
  std::string key_;     // starts the names of this model's partial files
  std::string prefix_;  // and this, of this version's
  mutable Paths held_;
  os::FileLock lock_;
};

// Copies the file, unless the store has it.
StagedFile stage_file(const Staging& staging, const std::filesystem::path& path, std::string_view media_type,
                      const Progress& progress);

// Writes a layer that is small enough to be held as text.
StagedFile stage_text(const Staging& staging, const std::string& media_type, const std::string& text);

}  // namespace snug::store
