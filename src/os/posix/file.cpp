#include "os/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "base/error.h"
#include "os/pages.h"
#include "os/posix/descriptor.h"
#include "os/posix/dialect.h"

namespace snug::os {
namespace {

// Without O_NONBLOCK, opening a FIFO would wait for a writer. Regular files ignore the flag.
constexpr int open_flags = O_RDONLY | O_CLOEXEC | O_NOCTTY | O_NONBLOCK;

// None, where the file system refuses direct reads or the path has come to name another file.
Descriptor open_direct(const std::filesystem::path& path, const struct stat& expected) {
  Descriptor file = open_uncached(path.c_str(), open_flags);
  struct stat status {};
  if (!file || ::fstat(file.get(), &status) != 0) return {};
  if (status.st_dev != expected.st_dev || status.st_ino != expected.st_ino) return {};
  return file;
}

bool in_page_cache(const Descriptor& file, Bytes offset, Bytes size) {
  const auto page = page_size();
  std::array<PageState, 4096> pages{};
  for (Bytes start = offset / page * page; start < offset + size; start += pages.size() * page) {
    const Bytes count = std::min<Bytes>(pages.size(), divide_up(offset + size - start, page));
    void* view = ::mmap(nullptr, count * page, PROT_NONE, MAP_SHARED, file.get(), static_cast<off_t>(start));
    if (view == MAP_FAILED) return false;
    const bool known = ::mincore(view, count * page, pages.data()) == 0;
    ::munmap(view, count * page);
    const auto resident = [](PageState state) { return (state & 1) != 0; };
    if (!known || !std::all_of(pages.data(), pages.data() + count, resident)) return false;
  }
  return true;
}

FileVersion version_of(const struct stat& status) {
  const timespec modified = modification_time(status);
  return {status.st_ino, static_cast<Bytes>(status.st_size),
          std::int64_t{modified.tv_sec} % 4'000'000'000 * 1'000'000'000 + modified.tv_nsec};
}

// Reads until `needed` bytes of `into` are filled. Returns 0, an errno, or `ended`.
constexpr int ended = -1;
int read_at_least(const Descriptor& file, Bytes offset, std::span<std::byte> into, Bytes needed) {
  for (Bytes done = 0; done < needed;) {
    const ssize_t count =
        ::pread(file.get(), into.data() + done, into.size() - done, static_cast<off_t>(offset + done));
    if (count == 0) return ended;
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) done += static_cast<Bytes>(count);
  }
  return 0;
}

}  // namespace

struct InputFile::State {
  std::filesystem::path path;
  FileVersion version;
  bool has_name = false;
  Descriptor plain;
  Descriptor direct;
  bool cache_is_visible = false;

  // Once a direct read is seen to leave the page cache alone, so many more go without the calls that look after it.
  static constexpr int reads_between_looks = 15;
  std::atomic<int> trusted_reads = 0;
};

InputFile::InputFile(const std::filesystem::path& path) : state_(std::make_unique<State>()) {
  allow_most_files();  // a model may have hundreds of parts, and each takes two descriptors
  state_->path = path;
  state_->plain = Descriptor(::open(path.c_str(), open_flags));
  struct stat status {};
  if (!state_->plain || ::fstat(state_->plain.get(), &status) != 0) fail_to("open", path);
  if (S_ISDIR(status.st_mode)) fail("{} is a directory, not a file", path.string());
  if (!S_ISREG(status.st_mode)) fail("{} is a pipe or a device, not a regular file", path.string());
  state_->version = version_of(status);
  state_->has_name = status.st_nlink > 0;
  state_->direct = open_direct(path, status);
  stop_reading_ahead(state_->plain.get());
  // For a file that we may not write, Linux calls every page cached: even one far past the end.
  state_->cache_is_visible = !in_page_cache(state_->plain, size() + GiB, 1);
}

InputFile::InputFile(InputFile&&) noexcept = default;
InputFile& InputFile::operator=(InputFile&&) noexcept = default;
InputFile::~InputFile() = default;

const std::filesystem::path& InputFile::path() const { return state_->path; }

Bytes InputFile::size() const { return state_->version.size; }

FileVersion InputFile::version() const { return state_->version; }

void InputFile::check_unchanged() const {
  struct stat status {};
  if (::fstat(state_->plain.get(), &status) != 0) fail_to("read", path());
  if (state_->has_name && status.st_nlink == 0)
    fail("{} was removed or replaced while in use: start snug again", path().string());
  if (version_of(status) != state_->version) fail("{} was changed while in use: start snug again", path().string());
}

void InputFile::read(Bytes offset, std::span<std::byte> into) const {
  const Bytes end = checked_add(offset, into.size());
  const int error = read_at_least(state_->plain, offset, into, into.size());
  if (error == ended) fail("{} ends before byte {}: it has been cut short", path().string(), end);
  if (error != 0) fail("cannot read {}: {}", path().string(), error_text(error));
}

std::span<const std::byte> InputFile::read_direct(Bytes offset, Bytes size, std::span<std::byte> buffer) const {
  SNUG_ASSERT(reinterpret_cast<std::uintptr_t>(buffer.data()) % direct_alignment == 0);
  SNUG_ASSERT(buffer.size() >= size + direct_slack);
  const Bytes lead = offset % direct_alignment;
  const std::span<std::byte> wanted = buffer.subspan(lead, size);
  const bool trusted = state_->trusted_reads > 0 && state_->trusted_reads-- > 0;
  const auto cached = [&] { return state_->cache_is_visible && in_page_cache(state_->plain, offset, size); };
  if (size == 0 || (!trusted && cached())) {
    read(offset, wanted);
    return wanted;
  }

  const Bytes start = offset - lead;
  const std::span<std::byte> blocks = buffer.first(round_up(lead + size, direct_alignment));
  // Some file systems refuse only the read, as when their blocks are larger. A real fault shows again in `read`.
  if (!state_->direct || read_at_least(state_->direct, start, blocks, lead + size) != 0) {
    read(offset, wanted);
  } else if (trusted) {
    return wanted;
  } else if (state_->cache_is_visible && !cached()) {
    state_->trusted_reads = State::reads_between_looks;
  }
  // Others take O_DIRECT and cache all the same. Only whole pages are dropped, and they may be larger than blocks.
  const Bytes first_page = offset / page_size() * page_size();
  drop_from_cache(state_->plain.get(), first_page, round_up(offset + size, page_size()) - first_page);
  return wanted;
}

}  // namespace snug::os
