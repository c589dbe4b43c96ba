#include "os/guest.h"

#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>

namespace snug::os {

std::filesystem::path own_library_path() {
  Dl_info found{};
  if (::dladdr(reinterpret_cast<void*>(&own_library_path), &found) == 0) return {};
  std::error_code ignored;
  return std::filesystem::canonical(found.dli_fname, ignored);
}

int own_process_id() { return ::getpid(); }

void block_all_signals() {
  sigset_t all;
  sigfillset(&all);
  ::pthread_sigmask(SIG_BLOCK, &all, nullptr);
}

}  // namespace snug::os
