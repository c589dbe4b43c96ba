#include "store/source.h"

#include <algorithm>
#include <array>
#include <sstream>
#include <utility>

#include "store/files.h"
#include "store/text.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// By sizes and times, since hashing the weights at every run would take too long.
std::string fingerprint_of(const fs::path& folder) {
  std::string list;
  std::vector<fs::path> paths = entries_of(folder);
  paths.push_back(folder / convert::pooling_file);
  for (const fs::path& path : paths) {
    if (!is_checkpoint_file(path.filename().string()) || !fs::is_regular_file(path)) continue;
    list += fmt::format("{} {} {}\n", path.filename().string(), fs::file_size(path),
                        fs::last_write_time(path).time_since_epoch().count());
  }
  return sha256_hex(list);
}

}  // namespace

// A new README is no reason to convert again.
bool is_checkpoint_file(std::string_view file) {
  constexpr auto endings = std::to_array<std::string_view>({".safetensors", ".json", ".jinja", ".model", "merges.txt"});
  return std::ranges::any_of(endings, [&](std::string_view ending) { return file.ends_with(ending); });
}

FolderSource::FolderSource(fs::path folder) : folder_(std::move(folder)), fingerprint_(fingerprint_of(folder_)) {}

std::optional<Bytes> FolderSource::size(const std::string& file) {
  if (!fs::is_regular_file(folder_ / file)) return std::nullopt;
  return fs::file_size(folder_ / file);
}

void FolderSource::stream(const std::string& file, Bytes offset, Bytes size, const Receiver& receive) {
  read_in_pieces(os::InputFile(folder_ / file), offset, size, receive);
}

void FolderSource::verify() {
  if (fingerprint_of(folder_) == fingerprint_) return;
  throw DamagedSource(Failure::failed, fmt::format("{} changed during the conversion. Try again", folder_.string()));
}

std::optional<Bytes> BlobSource::size(const std::string& file) {
  const auto found = blobs_.find(file);
  if (found == blobs_.end()) return std::nullopt;
  return found->second.size;
}

void BlobSource::stream(const std::string& file, Bytes offset, Bytes size, const Receiver& receive) {
  const auto found = blobs_.find(file);
  if (found == blobs_.end()) fail("the files do not include {}", printable(file));
  read_in_pieces(os::InputFile(layout_.blob(found->second)), offset, size, receive);
}

std::string BlobSource::fingerprint() const {
  std::string list;
  for (const auto& [name, layer] : blobs_) list += fmt::format("{} {}\n", name, layer.sha256);
  return sha256_hex(list);
}

HubSource::HubSource(Hub& hub) : hub_(&hub) {
  for (const HubFile& file : hub.files()) {
    if (file.path.find('/') == std::string::npos || file.path == convert::pooling_file) files_[file.path] = &file;
  }
}

std::optional<Bytes> HubSource::size(const std::string& file) {
  const auto found = files_.find(file);
  if (found == files_.end()) return std::nullopt;
  return found->second->size;
}

void HubSource::stream(const std::string& file, Bytes offset, Bytes size, const Receiver& receive) {
  const auto found = files_.find(file);
  if (found == files_.end()) fail("the repository has no {}", printable(file));
  if (found->second->sha256.empty()) {
    hub_->stream(*found->second, offset, size, receive);
  } else {
    stream_hashed(*found->second, offset, size, receive);
  }
}

void HubSource::stream_hashed(const HubFile& file, Bytes offset, Bytes size, const Receiver& receive) {
  Sha256& hash = hashes_[file.sha256];
  Bytes position = std::min(offset, hash.size());
  hub_->stream(file, position, offset + size - position, [&](std::span<const std::byte> piece) {
    const auto from = [&](Bytes start) {
      return piece.subspan(std::min<Bytes>(left_of(start, position), piece.size()));
    };
    hash.add(from(hash.size()));
    if (hash.size() == file.size && hash.hex() != file.sha256) {
      throw DamagedSource(Failure::failed,
                          fmt::format("{} arrived damaged: its SHA-256 is not {}. Nothing was kept, so try again",
                                      printable(file.path), file.sha256));
    }
    if (!from(offset).empty()) receive(from(offset));
    position += piece.size();
  });
}

std::string HubSource::fingerprint() const {
  std::string list;
  for (const auto& [name, file] : files_) {
    if (is_checkpoint_file(name)) list += fmt::format("{} {} {}\n", name, file->size, file->version);
  }
  return sha256_hex(list);
}

std::string HubSource::save() const {
  std::string saved;
  for (const auto& [expected, hash] : hashes_) saved += fmt::format("{} {}\n", expected, hash.save());
  return saved;
}

bool HubSource::restore(const std::string& saved) {
  std::map<std::string, Sha256> restored;
  std::istringstream lines(saved);
  for (std::string expected, state; lines >> expected >> state;) {
    std::optional<Sha256> hash = Sha256::restore(state);
    if (!hash) return false;
    restored[expected] = std::move(*hash);
  }
  hashes_ = std::move(restored);
  return true;
}

// Fetches what the conversion had no use for, at the end of each file that it began.
void HubSource::verify() {
  for (const auto& [name, file] : files_) {
    if (hashes_.contains(file->sha256)) stream_hashed(*file, file->size, 0, [](std::span<const std::byte>) {});
  }
}

}  // namespace snug::store
