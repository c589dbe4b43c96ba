#include "os/posix/extensions.h"

#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <csignal>
#include <fstream>

#include "base/bytes.h"

namespace snug::os {

// The link leads to this very program even after an upgrade has replaced its file.
OwnProgram own_program() { return {"/proc/self/exe", program_invocation_name}; }

bool die_with_parent(int socket) {
  ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  // A parent that died before that line sent no signal. But then our parent is no longer the socket's maker.
  ucred maker{};
  socklen_t size = sizeof maker;
  return ::getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0 && maker.pid == ::getppid();
}

void settle_as_child(const char* name) {
  ::prctl(PR_SET_NAME, name);
  std::ofstream("/proc/self/oom_score_adj") << 1000;
  // By default each thread reserves 8 MiB of stack and 64 MiB of heap, which count under ulimit and strict overcommit.
  ::mallopt(M_ARENA_MAX, 1);
  pthread_attr_t attributes;
  ::pthread_attr_init(&attributes);
  ::pthread_attr_setstacksize(&attributes, 1 * MiB);
  ::pthread_setattr_default_np(&attributes);
  ::pthread_attr_destroy(&attributes);
}

void keep_heap_small() {
  ::mallopt(M_ARENA_MAX, 1);
  ::mallopt(M_MMAP_THRESHOLD, 1 * MiB);
}

// Waits only for the pages that the previous call sent, so that the disk and the caller work at once.
bool start_writing_to_disk(int file) {
  if (::sync_file_range(file, 0, 0, SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE) == 0) return true;
  // A write error is reported once, so a later `sync` would miss it. Other errors mean only "not supported".
  return errno != EIO && errno != ENOSPC && errno != EDQUOT;
}

}  // namespace snug::os
