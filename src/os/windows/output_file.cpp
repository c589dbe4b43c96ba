// A handle has 32 significant bits, so an int holds it.
#include "os/output_file.h"

#include <algorithm>
#include <random>
#include <utility>

#include "base/error.h"
#include "os/windows/win32.h"

namespace snug::os {
namespace {

constexpr Bytes max_dirty = 64 * MiB;

bool moved(const std::filesystem::path& from, const std::filesystem::path& to) {
  return MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH) != 0;
}

// A file that is open cannot be replaced, but it can be renamed, and it goes when its last reader has closed it.
void replace_open_file(const std::filesystem::path& from, const std::filesystem::path& to) {
  const std::filesystem::path aside = from.parent_path() / fmt::format(".replaced-{:08x}", std::random_device()());
  if (!moved(to, aside)) fail_to("replace", to);
  if (!moved(from, to)) {
    const DWORD error = GetLastError();
    moved(aside, to);
    fail("cannot create {}: {}", to.string(), error_text(error));
  }
  DeleteFileW(aside.c_str());
}

}  // namespace

OutputFile::OutputFile(std::filesystem::path path)
    : path_(std::move(path)),
      descriptor_(HandleToLong(CreateFileW(path_.c_str(), GENERIC_WRITE, share_all, nullptr, OPEN_ALWAYS,
                                           FILE_FLAG_OPEN_REPARSE_POINT, nullptr))) {
  if (LongToHandle(descriptor_) == INVALID_HANDLE_VALUE) fail_to("write", path_);
}

OutputFile::~OutputFile() { CloseHandle(LongToHandle(descriptor_)); }

void OutputFile::write(Bytes offset, std::span<const std::byte> data) {
  while (!data.empty()) {
    OVERLAPPED place = at_offset(offset);
    const auto size = static_cast<DWORD>(std::min(data.size(), max_dirty));
    DWORD written = 0;
    if (WriteFile(LongToHandle(descriptor_), data.data(), size, &written, &place) == 0) fail_to("write", path_);
    offset += written;
    data = data.subspan(written);
    dirty_ += written;
    if (dirty_ >= max_dirty) write_behind();
  }
}

// Pages that are not yet written do not count as available memory.
void OutputFile::write_behind() {
  sync();
  dirty_ = 0;
}

void OutputFile::resize(Bytes size) {
  FILE_END_OF_FILE_INFO end{};
  end.EndOfFile.QuadPart = static_cast<LONGLONG>(size);
  if (SetFileInformationByHandle(LongToHandle(descriptor_), FileEndOfFileInfo, &end, sizeof end) == 0) {
    fail_to("write", path_);
  }
}

void OutputFile::sync() {
  if (FlushFileBuffers(LongToHandle(descriptor_)) == 0) fail_to("write", path_);
}

void move_into_place(const std::filesystem::path& from, const std::filesystem::path& to) {
  const BY_HANDLE_FILE_INFORMATION source = information_of(from.c_str());
  if (source.nNumberOfLinks > 1 && is_same_file(source, information_of(to.c_str()))) return;

  // Most who hold a file, a virus scanner or the reader of a manifest, soon let go. A loaded model does not.
  for (int tries = 0; tries < 50; ++tries) {
    if (moved(from, to)) return;
    if (GetLastError() != ERROR_ACCESS_DENIED && GetLastError() != ERROR_SHARING_VIOLATION) fail_to("create", to);
    Sleep(20);
  }
  const BY_HANDLE_FILE_INFORMATION target = information_of(to.c_str());
  if (target.nNumberOfLinks == 0 || (target.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0) {
    fail("cannot create {}: {}", to.string(), error_text(ERROR_ACCESS_DENIED));
  }
  replace_open_file(from, to);
}

Bytes free_space(const std::filesystem::path& directory) {
  // The name of a network share must end in a backslash.
  const std::filesystem::path folder = (directory / "").make_preferred();
  ULARGE_INTEGER free{};
  if (GetDiskFreeSpaceExW(folder.c_str(), &free, nullptr, nullptr) == 0)
    fail_to("measure the free space in", directory);
  return free.QuadPart;
}

}  // namespace snug::os
