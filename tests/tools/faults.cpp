// A library for LD_PRELOAD that makes one chosen call of a program, or of its children, go wrong.
//
// SNUG_TEST_FAULT_FILE names a file of records of equal size. The first is "KIND ACTION N". Each call of that kind adds
// a record with its name and its file, and the action befalls the Nth. Without the file nothing happens.
// tests/faults.py lists the kinds and the actions.
#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string_view>

namespace {

using Record = std::array<char, 512>;

// The system refuses a heap only when it must grow, which the many small allocations seldom make it do.
constexpr std::size_t least_counted_allocation = 4096;

enum class Fate { passes, fails, dies };

Fate fate_of(std::string_view kind, const char* call, const char* path) {
  const char* name = std::getenv("SNUG_TEST_FAULT_FILE");
  const int earlier_errno = errno;
  const long file = name == nullptr ? -1 : ::syscall(SYS_openat, AT_FDCWD, name, O_RDWR | O_APPEND | O_CLOEXEC);
  errno = earlier_errno;
  if (file < 0) return Fate::passes;

  Record order{};
  ::syscall(SYS_pread64, file, order.data(), order.size() - 1, 0L);
  const std::string_view words(order.data());
  Fate fate = Fate::passes;
  if (words.starts_with(kind)) {
    Record record{};
    std::snprintf(record.data(), record.size(), "%s %s", call, path);
    ::syscall(SYS_write, file, record.data(), record.size());
    const long number = ::lseek(static_cast<int>(file), 0, SEEK_CUR) / std::ssize(record) - 1;
    const long chosen = std::strtol(order.data() + words.rfind(' '), nullptr, 10);
    const std::string_view action = words.substr(kind.size() + 1);
    if (number == chosen || (number > chosen && action.starts_with("fail-from"))) {
      fate = action.starts_with("kill") ? Fate::dies : Fate::fails;
    }
  }
  ::close(static_cast<int>(file));
  return fate;
}

// Pipes, sockets and terminals pass.
Fate fate_of(std::string_view kind, const char* call, int descriptor) {
  struct stat status {};
  if (::fstat(descriptor, &status) != 0 || !(S_ISREG(status.st_mode) || S_ISDIR(status.st_mode))) return Fate::passes;
  if (descriptor <= STDERR_FILENO) return Fate::passes;
  Record link{};
  Record path{};
  std::snprintf(link.data(), link.size(), "/proc/self/fd/%d", descriptor);
  return ::readlink(link.data(), path.data(), path.size() - 1) < 0 ? Fate::passes : fate_of(kind, call, path.data());
}

bool refused(Fate fate, int error) {
  if (fate == Fate::dies) ::kill(::getpid(), SIGKILL);
  if (fate == Fate::fails) errno = error;
  return fate == Fate::fails;
}

template <typename Function>
Function* real(Function* /*ours*/, const char* name) {
  return reinterpret_cast<Function*>(::dlsym(RTLD_NEXT, name));
}

}  // namespace

#define REAL(call) real(&::call, #call)
#define CHANGE(call, file, ...) (refused(fate_of("write", #call, file), ENOSPC) ? -1 : REAL(call)(__VA_ARGS__))
#define READ(call, file, ...) (refused(fate_of("read", #call, file), EIO) ? -1 : REAL(call)(__VA_ARGS__))

// The C library's names for the parameters are reserved ones.
// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
#pragma GCC visibility push(default)

void* operator new(std::size_t size) {
  const bool counted = size >= least_counted_allocation;
  void* memory = counted && refused(fate_of("heap", "new", ""), ENOMEM) ? nullptr : std::malloc(size);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }

extern "C" {

void* mmap(void* address, std::size_t size, int protection, int flags, int file, off_t offset) noexcept {
  if (refused(fate_of("memory", "mmap", ""), ENOMEM)) return MAP_FAILED;
  return REAL(mmap)(address, size, protection, flags, file, offset);
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*start)(void*), void* with) noexcept {
  if (refused(fate_of("memory", "pthread_create", ""), EAGAIN)) return EAGAIN;
  return REAL(pthread_create)(thread, attributes, start, with);
}

int posix_spawn(pid_t* id, const char* path, const posix_spawn_file_actions_t* actions,
                const posix_spawnattr_t* attributes, char* const* arguments, char* const* variables) {
  if (refused(fate_of("memory", "posix_spawn", path), ENOMEM)) return ENOMEM;
  return REAL(posix_spawn)(id, path, actions, attributes, arguments, variables);
}

int open(const char* path, int flags, ...) {
  if ((flags & O_CREAT) == 0) return READ(open, path, path, flags);
  va_list rest;
  va_start(rest, flags);
  const mode_t mode = va_arg(rest, mode_t);
  va_end(rest);
  return CHANGE(open, path, path, flags, mode);
}

// C++'s streams open their files with this.
FILE* fopen64(const char* path, const char* mode) {
  const bool reads = mode[0] == 'r';
  if (refused(fate_of(reads ? "read" : "write", "fopen", path), reads ? ENFILE : ENOSPC)) return nullptr;
  return REAL(fopen64)(path, mode);
}

ssize_t read(int file, void* into, std::size_t size) { return READ(read, file, file, into, size); }
ssize_t pread(int file, void* into, std::size_t size, off_t at) { return READ(pread, file, file, into, size, at); }

// One that goes wrong is half done.
ssize_t pwrite(int file, const void* data, std::size_t size, off_t at) {
  const Fate fate = fate_of("write", "pwrite", file);
  const ssize_t count = REAL(pwrite)(file, data, fate == Fate::passes ? size : size / 2, at);
  return refused(fate, ENOSPC) ? -1 : count;
}

ssize_t write(int file, const void* data, std::size_t size) { return CHANGE(write, file, file, data, size); }
int ftruncate(int file, off_t size) noexcept { return CHANGE(ftruncate, file, file, size); }
int fsync(int file) { return CHANGE(fsync, file, file); }
int fdatasync(int file) { return CHANGE(fdatasync, file, file); }
int mkdir(const char* path, mode_t mode) noexcept { return CHANGE(mkdir, path, path, mode); }
int rename(const char* from, const char* to) noexcept { return CHANGE(rename, from, from, to); }
int link(const char* from, const char* to) noexcept { return CHANGE(link, to, from, to); }
int unlink(const char* path) noexcept { return CHANGE(unlink, path, path); }
int remove(const char* path) noexcept { return CHANGE(remove, path, path); }
}

#pragma GCC visibility pop
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
