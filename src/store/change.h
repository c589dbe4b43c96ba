// The only code that gives a name its manifest, or deletes from the store.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "os/file_lock.h"
#include "store/layout.h"

namespace snug::store {

// blobs/partial, which this creates.
std::filesystem::path make_partial_folder(const Layout& layout);

// Throws unless the disk has room for `more` bytes, which `who` needs.
void require_room(const Layout& layout, std::string_view who, Bytes more);

// Says when a blob was uploaded. It is deleted a day later, and so is any file whose name starts with its name.
std::filesystem::path upload_note(const Layout& layout, std::string_view sha256);

// There is one at a time in a store, so no blob is deleted between its arrival and that of the manifest that names it.
class Change {
 public:
  explicit Change(Layout layout);

  // Both delete the blobs that only the name's previous manifest used. `set` throws if the new one's are not all there.
  void set(const Name& name, std::string_view manifest_json) const;
  void remove(const Name& name) const;

  // Empty if there is none, or it is damaged.
  Manifest current(const Name& name) const;

  // Moves a verified file in, for a `set` that is to follow. If none does, a later change deletes it.
  void add_blob(const std::filesystem::path& file, const Layer& layer) const;

  // Moves a verified file in as a blob that no name uses yet.
  void add_upload(const std::filesystem::path& file, const std::string& sha256) const;

  // Deletes those blobs that no name uses, among these, the uploads of over a day ago, and what a change that
  // was cut short has left.
  void remove_unused(std::vector<Layer> candidates) const;

 private:
  Layout layout_;
  os::FileLock lock_;
};

}  // namespace snug::store
