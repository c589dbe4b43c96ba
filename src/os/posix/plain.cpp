// For a system without Linux's extensions.
#include <poll.h>
#include <sys/stat.h>
#include <unistd.h>

#include <chrono>
#include <csignal>
#include <thread>

#include "base/error.h"
#include "base/thread.h"
#include "os/posix/extensions.h"
#include "os/program.h"

namespace snug::os {

OwnProgram own_program() {
  const std::string path = program_path().string();
  return {path, path};
}

// The socket's end would not do as the sign: whatever the parent has forked may hold a copy.
bool die_with_parent(int socket) {
  const pid_t parent = ::getppid();
  // A process closes its descriptors before its children pass to another parent.
  struct stat status {};
  pollfd line{.fd = socket, .events = POLLIN};
  if (::fstat(socket, &status) != 0 || !S_ISSOCK(status.st_mode)) return false;
  if (::poll(&line, 1, 0) > 0 && (line.revents & POLLHUP) != 0) return false;
  start_thread<std::thread>("watch the parent process", [parent] {
    while (::getppid() == parent) std::this_thread::sleep_for(std::chrono::milliseconds(100));
    ::kill(::getpid(), SIGKILL);
  }).detach();
  return true;
}

// POSIX has no call for any of it. FreeBSD and macOS kill a large process first, which is the worker.
void settle_as_child(const char* /*name*/) {}

void keep_heap_small() {}

// The system writes in its own time: without cgroups, dirty pages count against nobody.
bool start_writing_to_disk(int /*file*/) { return true; }

}  // namespace snug::os
