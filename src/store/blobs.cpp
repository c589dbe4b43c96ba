#include "store/blobs.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"
#include "os/output_file.h"
#include "store/change.h"
#include "store/sha256.h"
#include "store/text.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

constexpr Bytes room_step = 16 * MiB;  // for a body of unknown size

std::string hex_of(std::string_view digest) {
  const std::string lower = lower_case(trimmed(digest));
  if ((lower.starts_with("sha256:") || lower.starts_with("sha256-")) && is_sha256_hex(lower.substr(7))) {
    return lower.substr(7);
  }
  fail(Failure::usage, "'{}' is not a digest, which is sha256: and 64 hex digits", printable(digest));
}

void write_verified(const Layout& layout, const Upload& upload, const std::string& hex, const fs::path& path) {
  fs::remove(path);
  Bytes room = upload.size;
  require_room(layout, "the upload", room);
  os::OutputFile output(path);
  Sha256 hash;
  upload.read([&](std::span<const std::byte> piece) {
    if (hash.size() + piece.size() > room) {
      require_room(layout, "the upload", piece.size() + room_step);
      room = hash.size() + piece.size() + room_step;
    }
    output.write(hash.size(), piece);
    hash.add(piece);
  });
  if (hash.hex() != hex)
    fail(Failure::usage, "digest mismatch: the body's is sha256:{}, not sha256:{}", hash.hex(), hex);
  output.sync();
}

}  // namespace

bool holds_safetensors(const NamedBlobs& blobs) {
  return std::ranges::any_of(blobs, [](const auto& blob) { return blob.first.ends_with(".safetensors"); });
}

std::optional<Layer> find_blob(const Layout& layout, std::string_view digest) {
  Layer layer = {.sha256 = hex_of(digest)};
  if (layout.directory().empty()) return std::nullopt;
  layer.size = size_on_disk(layout.blob(layer));
  return layout.has_blob(layer) ? std::optional(layer) : std::nullopt;
}

bool receive_blob(const Layout& layout, const Upload& upload) {
  const std::string hex = hex_of(upload.digest);
  std::error_code ignored;
  fs::last_write_time(upload_note(layout, hex), fs::file_time_type::clock::now(), ignored);  // its day starts again
  const os::FileLock lock(make_partial_folder(layout) / (hex + ".lock"), upload.waiting);
  if (find_blob(layout, upload.digest)) return false;

  Change(layout).remove_unused({});
  const fs::path path = upload_note(layout, hex) += ".arriving";
  try {
    write_verified(layout, upload, hex, path);
    Change(layout).add_upload(path, hex);
  } catch (...) {
    fs::remove(path, ignored);
    throw;
  }
  return true;
}

}  // namespace snug::store
