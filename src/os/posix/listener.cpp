#include "os/listener.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "os/posix/descriptor.h"

namespace snug::os {
namespace {

// No program that is started later gets it.
Descriptor kept_to_ourselves(int socket) {
  if (socket >= 0) ::fcntl(socket, F_SETFD, FD_CLOEXEC);
  return Descriptor(socket);
}

sockaddr_un local_address(const std::string& path) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.size() >= sizeof address.sun_path) fail("{} is too long a path for a socket: set a shorter TMPDIR", path);
  path.copy(static_cast<char*>(address.sun_path), path.size());
  return address;
}

}  // namespace

struct Listener::State {
  State() = default;
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (path.empty()) return;
    ::unlink(path.c_str());
    ::rmdir(folder.c_str());
  }

  std::string folder = (std::filesystem::temp_directory_path() / "snug-XXXXXX").string();
  std::string path;
  Descriptor socket = kept_to_ourselves(::socket(AF_UNIX, SOCK_STREAM, 0));
};

Listener::Listener() : state_(std::make_unique<State>()) {
  if (::mkdtemp(state_->folder.data()) == nullptr) fail("cannot make {}: {}", state_->folder, error_text());
  state_->path = state_->folder + "/line";
  const sockaddr_un address = local_address(state_->path);
  if (::bind(state_->socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      ::listen(state_->socket.get(), SOMAXCONN) != 0) {
    fail("cannot listen at {}: {}", state_->path, error_text());
  }
}

Listener::~Listener() = default;

const std::string& Listener::path() const { return state_->path; }

std::optional<Channel> Listener::accept(std::chrono::milliseconds timeout) const {
  pollfd watched{.fd = state_->socket.get(), .events = POLLIN};
  if (::poll(&watched, 1, static_cast<int>(timeout.count())) <= 0) return std::nullopt;
  Descriptor socket = kept_to_ourselves(::accept(watched.fd, nullptr, nullptr));
  if (!socket) fail("cannot accept a line at {}: {}", path(), error_text());
  return Channel(std::move(socket));
}

Channel connect_to(const std::string& path) {
  const sockaddr_un address = local_address(path);
  Descriptor socket = kept_to_ourselves(::socket(AF_UNIX, SOCK_STREAM, 0));
  if (::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    fail("cannot open the line at {}: {}", path, error_text());
  }
  return Channel(std::move(socket));
}

}  // namespace snug::os
