#include "os/file.h"

#include <algorithm>
#include <atomic>

#include "base/error.h"
#include "os/accounting.h"
#include "os/windows/win32.h"

namespace snug::os {
namespace {

// Windows has no count that leaves the cache out, but an unbuffered read never comes from there.
std::atomic<Bytes> read_unbuffered = 0;

// Without FILE_FLAG_OVERLAPPED, the threads' reads of one handle would take turns.
Descriptor open_to_read(const std::filesystem::path& path, DWORD flags) {
  return Descriptor(CreateFileW(path.c_str(), GENERIC_READ, share_all, nullptr, OPEN_EXISTING,
                                flags | FILE_FLAG_OVERLAPPED | FILE_FLAG_BACKUP_SEMANTICS, nullptr));
}

// None, where the file system refuses or the path has come to name another file.
Descriptor open_unbuffered(const std::filesystem::path& path, const BY_HANDLE_FILE_INFORMATION& expected) {
  Descriptor file = open_to_read(path, FILE_FLAG_NO_BUFFERING);
  BY_HANDLE_FILE_INFORMATION status{};
  if (!file || GetFileInformationByHandle(file.get(), &status) == 0 || !is_same_file(status, expected)) return {};
  return file;
}

FileVersion version_of(const BY_HANDLE_FILE_INFORMATION& status) {
  constexpr std::uint64_t ticks_in_a_century = 31'557'600'000'000'000;  // of 100 ns
  const std::uint64_t ticks = joined(status.ftLastWriteTime.dwHighDateTime, status.ftLastWriteTime.dwLowDateTime);
  return {joined(status.nFileIndexHigh, status.nFileIndexLow), joined(status.nFileSizeHigh, status.nFileSizeLow),
          static_cast<std::int64_t>(ticks % ticks_in_a_century * 100)};
}

// Reads until `needed` bytes of `into` are filled. Returns 0 or an error.
DWORD read_at_least(const Descriptor& file, Bytes offset, std::span<std::byte> into, Bytes needed) {
  const Descriptor finished = make_event(true);
  for (Bytes done = 0; done < needed;) {
    OVERLAPPED request = at_offset(offset + done);
    request.hEvent = finished.get();
    const auto size = static_cast<DWORD>(std::min(into.size() - done, 16 * MiB));
    DWORD count = 0;
    if ((ReadFile(file.get(), &into[done], size, nullptr, &request) == 0 && GetLastError() != ERROR_IO_PENDING) ||
        GetOverlappedResult(file.get(), &request, &count, TRUE) == 0) {
      return GetLastError();
    }
    if (count == 0) return ERROR_HANDLE_EOF;
    done += count;
  }
  return 0;
}

}  // namespace

struct InputFile::State {
  std::filesystem::path path;
  FileVersion version;
  bool has_name = false;
  Descriptor plain;
  Descriptor unbuffered;
};

InputFile::InputFile(const std::filesystem::path& path) : state_(std::make_unique<State>()) {
  state_->path = path;
  state_->plain = open_to_read(path, FILE_FLAG_RANDOM_ACCESS);
  if (state_->plain && GetFileType(state_->plain.get()) != FILE_TYPE_DISK) {
    fail("{} is a pipe or a device, not a regular file", path.string());
  }
  BY_HANDLE_FILE_INFORMATION status{};
  if (!state_->plain || GetFileInformationByHandle(state_->plain.get(), &status) == 0) fail_to("open", path);
  if ((status.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY) != 0) fail("{} is a directory, not a file", path.string());
  state_->version = version_of(status);
  state_->has_name = status.nNumberOfLinks > 0;
  state_->unbuffered = open_unbuffered(path, status);
}

InputFile::InputFile(InputFile&&) noexcept = default;
InputFile& InputFile::operator=(InputFile&&) noexcept = default;
InputFile::~InputFile() = default;

const std::filesystem::path& InputFile::path() const { return state_->path; }

Bytes InputFile::size() const { return state_->version.size; }

FileVersion InputFile::version() const { return state_->version; }

void InputFile::check_unchanged() const {
  BY_HANDLE_FILE_INFORMATION status{};
  if (GetFileInformationByHandle(state_->plain.get(), &status) == 0) fail_to("read", path());
  if (state_->has_name && status.nNumberOfLinks == 0) {
    fail("{} was removed or replaced while in use: start snug again", path().string());
  }
  if (version_of(status) != state_->version) fail("{} was changed while in use: start snug again", path().string());
}

void InputFile::read(Bytes offset, std::span<std::byte> into) const {
  const Bytes end = checked_add(offset, into.size());
  const DWORD error = read_at_least(state_->plain, offset, into, into.size());
  if (error == ERROR_HANDLE_EOF) fail("{} ends before byte {}: it has been cut short", path().string(), end);
  if (error != 0) fail("cannot read {}: {}", path().string(), error_text(error));
}

std::span<const std::byte> InputFile::read_direct(Bytes offset, Bytes size, std::span<std::byte> buffer) const {
  SNUG_ASSERT(reinterpret_cast<std::uintptr_t>(buffer.data()) % direct_alignment == 0);
  SNUG_ASSERT(buffer.size() >= size + direct_slack);
  const Bytes lead = offset % direct_alignment;
  const std::span<std::byte> wanted = buffer.subspan(lead, size);
  const std::span<std::byte> sectors = buffer.first(round_up(lead + size, direct_alignment));
  // A disk with larger sectors refuses only the read. A real fault shows again in `read`.
  if (state_->unbuffered && read_at_least(state_->unbuffered, offset - lead, sectors, lead + size) == 0) {
    read_unbuffered += size;
  } else {
    read(offset, wanted);
  }
  return wanted;
}

Bytes bytes_from_storage() { return read_unbuffered; }

std::string file_system_id(const std::filesystem::path& path) {
  const BY_HANDLE_FILE_INFORMATION status = information_of(path.c_str());
  return status.nNumberOfLinks == 0 ? "" : fmt::format("{:x}", status.dwVolumeSerialNumber);
}

}  // namespace snug::os
