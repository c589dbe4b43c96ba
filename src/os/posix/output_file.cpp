#include "os/output_file.h"

#include <fcntl.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <limits>
#include <utility>

#include "base/error.h"
#include "os/posix/descriptor.h"
#include "os/posix/dialect.h"
#include "os/posix/extensions.h"

namespace snug::os {
namespace {

constexpr Bytes max_dirty = 8 * MiB;

}  // namespace

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0666)) {
  if (descriptor_ < 0) fail_to("write", path_);
}

OutputFile::~OutputFile() { ::close(descriptor_); }

void OutputFile::write(Bytes offset, std::span<const std::byte> data) {
  while (!data.empty()) {
    const ssize_t result =
        ::pwrite(descriptor_, data.data(), std::min<Bytes>(data.size(), max_dirty), static_cast<off_t>(offset));
    if (result < 0 && errno == EINTR) continue;
    if (result < 0) fail_to("write", path_);
    const auto written = static_cast<std::size_t>(result);
    offset += written;
    data = data.subspan(written);
    dirty_ += written;
    if (dirty_ >= max_dirty) write_behind();
  }
}

void OutputFile::write_behind() {
  if (!start_writing_to_disk(descriptor_)) fail_to("write", path_);
  drop_from_cache(descriptor_, 0, 0);
  dirty_ = 0;
}

void OutputFile::resize(Bytes size) {
  if (::ftruncate(descriptor_, static_cast<off_t>(size)) != 0) fail_to("write", path_);
}

void OutputFile::sync() {
  if (!sync_to_disk(descriptor_)) fail_to("write", path_);
}

void move_into_place(const std::filesystem::path& from, const std::filesystem::path& to) {
  if (::rename(from.c_str(), to.c_str()) != 0) fail_to("create", to);
  // Some file systems cannot sync a directory. The move has happened all the same.
  const Descriptor directory(::open(to.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (directory) ::fsync(directory.get());
}

Bytes free_space(const std::filesystem::path& directory) {
  struct statvfs status = {};
  if (::statvfs(directory.c_str(), &status) != 0) fail_to("measure the free space in", directory);
  if (status.f_blocks == 0) return std::numeric_limits<Bytes>::max();  // some FUSE file systems give no figures
  return checked_multiply(status.f_bavail, status.f_frsize);
}

}  // namespace snug::os
