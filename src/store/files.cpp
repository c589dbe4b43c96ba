#include "store/files.h"

#include <algorithm>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "os/output_file.h"

namespace snug::store {

namespace fs = std::filesystem;

void read_in_pieces(const os::InputFile& file, Bytes offset, Bytes size, const Receiver& receive) {
  const Bytes piece = std::min(size, 4 * MiB);
  const Bytes needed = piece + os::InputFile::direct_slack;
  std::vector<std::byte> storage(needed + os::InputFile::direct_alignment);
  void* start = storage.data();
  std::size_t room = storage.size();
  const std::span buffer(static_cast<std::byte*>(std::align(os::InputFile::direct_alignment, needed, start, room)),
                         needed);
  for (Bytes done = 0; done < size; done += piece) {
    receive(file.read_direct(offset + done, std::min(piece, size - done), buffer));
  }
}

bool is_small_file(const fs::path& path) { return fs::is_regular_file(path) && size_on_disk(path) <= MiB; }

std::string read_small_file(const fs::path& path) {
  const os::InputFile file(path);
  if (file.size() > MiB) fail("{} is larger than 1 MiB", path.string());
  std::string text(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(text)));
  return text;
}

void replace_file(const fs::path& path, const fs::path& temporary, std::string_view text) {
  os::OutputFile file(temporary);
  file.resize(0);
  file.write(0, std::as_bytes(std::span(text)));
  file.sync();
  os::move_into_place(temporary, path);
}

Bytes size_on_disk(const fs::path& path) {
  std::error_code error;
  const Bytes size = fs::file_size(path, error);
  return error ? 0 : size;
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  std::error_code error;
  const fs::directory_iterator first(folder, error);
  if (error == std::errc::no_such_file_or_directory || error == std::errc::not_a_directory) return {};
  if (error) fail("cannot read {}: {}", folder.string(), error.message());
  std::vector<fs::path> entries(first, fs::directory_iterator());
  std::sort(entries.begin(), entries.end());
  return entries;
}

}  // namespace snug::store
