#include "os/site.h"

#include <netdb.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <array>
#include <cstdlib>

#include "os/posix/descriptor.h"

namespace snug::os {

std::string host_name() {
  std::array<char, 257> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

// Only an address of our own can be bound.
bool is_this_host(const std::string& name) {
  if (name == host_name()) return true;
  addrinfo hints{};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* addresses = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &addresses) != 0) return false;
  bool ours = false;
  for (const addrinfo* address = addresses; address != nullptr && !ours; address = address->ai_next) {
    const Descriptor socket(::socket(address->ai_family, SOCK_STREAM, 0));
    ours = socket && ::bind(socket.get(), address->ai_addr, address->ai_addrlen) == 0;
  }
  ::freeaddrinfo(addresses);
  return ours;
}

void take_cores_of_parent() {
#ifdef __linux__
  cpu_set_t cores;
  if (::sched_getaffinity(::getppid(), sizeof cores, &cores) == 0) ::sched_setaffinity(0, sizeof cores, &cores);
#endif
}

void set_variable_unless_set(const char* name, const char* value) { ::setenv(name, value, 0); }

bool input_comes_within(std::chrono::milliseconds timeout) {
  pollfd input{.fd = STDIN_FILENO, .events = POLLIN};
  return ::poll(&input, 1, static_cast<int>(timeout.count())) != 0;
}

}  // namespace snug::os
