#include "store/download.h"

#include "gguf/format.h"
#include "gguf/parser.h"
#include "os/output_file.h"
#include "store/sha256.h"
#include "store/staging.h"
#include "store/text.h"

namespace snug::store {
namespace {

namespace fs = std::filesystem;

// Spares the rest of a long download when, say, its weights are of a type that snug lacks.
void check_header(const HubFile& file, const fs::path& path) {
  try {
    gguf::parse_header(os::InputFile(path), gguf::max_header_size, file.size);
  } catch (const Error& error) {
    fs::remove(path);
    fail("snug cannot read {}, so it was not kept: {}", printable(file.path), error.what());
  }
}

// Completes the file at `path`, and returns its SHA-256.
std::string fetch_rest(Hub& hub, const HubFile& file, const fs::path& path, const Progress& progress) {
  const std::string name = printable(file.path.substr(file.path.rfind('/') + 1));
  const std::string step = "downloading " + name;
  os::OutputFile output(path);
  Sha256 hash = hash_file(path, "checking " + name, progress);
  progress(step, hash.size(), file.size);
  hub.stream(file, hash.size(), file.size - hash.size(), [&](std::span<const std::byte> piece) {
    const Bytes start = hash.size();
    output.write(start, piece);
    hash.add(piece);
    if (start < gguf::max_header_size && hash.size() >= gguf::max_header_size) check_header(file, path);
    progress(step, hash.size(), file.size);
  });
  output.sync();
  return hash.hex();
}

std::string fetch_verified(Hub& hub, const HubFile& file, const fs::path& path, const Progress& progress) {
  const bool resumed = size_on_disk(path) > 0;
  std::string sha256 = fetch_rest(hub, file, path, progress);
  if (file.sha256.empty() || sha256 == file.sha256) return sha256;
  fs::remove(path);
  // The damage may lie in what was on the disk, after a power cut.
  if (resumed && fetch_rest(hub, file, path, progress) == file.sha256) return file.sha256;
  fs::remove(path);
  fail("{} arrived damaged: its SHA-256 is not {}. It was discarded, so try again", printable(file.path), file.sha256);
}

}  // namespace

Paths download(Hub& hub, const std::vector<HubFile>& files, const Layout& layout, const Name& name,
               const Progress& progress) {
  std::string version;
  std::vector<StagedFile> staged;
  Paths blobs;
  for (const HubFile& file : files) {
    version += file.version + "\n";
    staged.push_back({{std::string(model_media_type), file.sha256, file.size}, {}});
    blobs.push_back(layout.blob(staged.back().layer));
  }
  if (layout.intact_model_files(name) == blobs) return blobs;

  const Staging staging(layout, name, version, progress);
  Bytes missing = 0;
  std::vector<std::size_t> wanted;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const std::optional<fs::path> held = staging.hold(staged[i].layer);
    const fs::path& path = staged[i].path = held.value_or(staging.partial(std::to_string(i)));
    if (held) continue;
    // What cannot be verified is not resumed.
    if (files[i].sha256.empty() || size_on_disk(path) > files[i].size) fs::remove(path);
    missing = checked_add(missing, files[i].size - size_on_disk(path));
    wanted.push_back(i);
  }
  staging.require_room(missing);
  for (const std::size_t i : wanted) staged[i].layer.sha256 = fetch_verified(hub, files[i], staged[i].path, progress);
  return staging.commit(staged, "");
}

}  // namespace snug::store
