// What Linux, FreeBSD and macOS can all do, but macOS spells in its own way.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <climits>

#include "base/bytes.h"
#include "os/posix/descriptor.h"

#ifndef __linux__
extern char** environ;
#endif

namespace snug::os {

// What mincore gives for a page.
#ifdef __linux__
using PageState = unsigned char;
#else
using PageState = char;
#endif

#ifndef __APPLE__

inline constexpr int socket_closed_on_exec = SOCK_CLOEXEC;
inline constexpr rlim_t most_open_files = RLIM_INFINITY;

inline timespec modification_time(const struct stat& status) { return status.st_mtim; }
inline Bytes peak_resident_of(const rusage& usage) { return static_cast<Bytes>(usage.ru_maxrss) * KiB; }

inline Descriptor open_uncached(const char* path, int flags) { return Descriptor(::open(path, flags | O_DIRECT)); }
inline void stop_reading_ahead(int file) { ::posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM); }
inline bool sync_to_disk(int file) { return ::fdatasync(file) == 0; }

// A size of 0 reaches to the end.
inline void drop_from_cache(int file, Bytes offset, Bytes size) {
  ::posix_fadvise(file, static_cast<off_t>(offset), static_cast<off_t>(size), POSIX_FADV_DONTNEED);
}

// For a child whose descriptors below `first` are set by `actions`, but perhaps for standard error. Returns a flag for
// posix_spawn.
inline short close_all_others(posix_spawn_file_actions_t& actions, int first, bool /*inherits_errors*/) {
  ::posix_spawn_file_actions_addclosefrom_np(&actions, first);
  return 0;
}

#else

inline constexpr int socket_closed_on_exec = 0;
inline constexpr rlim_t most_open_files = OPEN_MAX;  // its hard limit reads as infinite, but that is refused

inline timespec modification_time(const struct stat& status) { return status.st_mtimespec; }
inline Bytes peak_resident_of(const rusage& usage) { return static_cast<Bytes>(usage.ru_maxrss); }

inline Descriptor open_uncached(const char* path, int flags) {
  Descriptor file(::open(path, flags));
  return file && ::fcntl(file.get(), F_NOCACHE, 1) != -1 ? std::move(file) : Descriptor();
}

inline void stop_reading_ahead(int file) { ::fcntl(file, F_RDAHEAD, 0); }

// Its fsync leaves the data in the drive's cache, but is all that some file systems have.
inline bool sync_to_disk(int file) { return ::fcntl(file, F_FULLFSYNC) != -1 || ::fsync(file) == 0; }

// It has no such call, and no container's limit for the cache to count against.
inline void drop_from_cache(int /*file*/, Bytes /*offset*/, Bytes /*size*/) {}

inline short close_all_others(posix_spawn_file_actions_t& actions, int /*first*/, bool inherits_errors) {
  if (inherits_errors) ::posix_spawn_file_actions_addinherit_np(&actions, STDERR_FILENO);
  return POSIX_SPAWN_CLOEXEC_DEFAULT;
}

#endif

inline void allow_most_files() {
  rlimit limit{};
  if (::getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = std::max(limit.rlim_cur, std::min(limit.rlim_max, most_open_files));
  ::setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace snug::os
