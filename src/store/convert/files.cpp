#include "store/convert/files.h"

#include "base/error.h"
#include "store/convert/limits.h"

namespace snug::store::convert {

void refuse_lfs_pointer(const std::string& file, std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    fail("{} is a Git LFS pointer, not the file itself: run `git lfs pull` in its repository", file);
  }
}

std::string read_range(Repository& repository, const std::string& file, Bytes offset, Bytes size) {
  std::string content;
  content.reserve(size);
  if (size == 0) return content;
  repository.stream(file, offset, size, [&](std::span<const std::byte> piece) {
    content.append(reinterpret_cast<const char*>(piece.data()), piece.size());
  });
  return content;
}

std::optional<std::string> read_file(Repository& repository, const std::string& file) {
  const std::optional<Bytes> size = repository.size(file);
  if (!size) return std::nullopt;
  if (*size > max_file_size) {
    fail("{} has {} bytes, more than the limit of {}", file, *size, format_bytes(max_file_size));
  }
  std::string content = read_range(repository, file, 0, *size);
  refuse_lfs_pointer(file, content);
  return content;
}

Json read_json(Repository& repository, const std::string& file, Json::Root root) {
  const std::optional<std::string> text = read_file(repository, file);
  return text ? Json::parse(*text, file, root) : Json();
}

}  // namespace snug::store::convert
