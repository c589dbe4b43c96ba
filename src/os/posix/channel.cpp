#include "os/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <climits>
#include <cstdint>
#include <string>

#include "base/error.h"
#include "os/framing.h"
#include "os/posix/descriptor.h"

namespace snug::os {
namespace {

// For events on the socket. False when the time is up, a signal has arrived or the bell has rung. -1 is no descriptor.
bool wait_on(int socket, short events, int bell, std::chrono::milliseconds timeout) {
  std::array<pollfd, 2> watched = {{{.fd = socket, .events = events}, {.fd = bell, .events = POLLIN}}};
  const int ready =
      ::poll(watched.data(), watched.size(), static_cast<int>(std::min<std::int64_t>(timeout.count(), INT_MAX)));
  if (ready < 0 && errno != EINTR) fail("cannot wait for snug's other process: {}", error_text());
  if (watched[1].revents == 0) return ready > 0;
  std::array<char, 256> rings;
  while (::read(bell, rings.data(), rings.size()) == std::ssize(rings)) {
  }
  return false;
}

}  // namespace

Bell::Bell() {
  std::array<int, 2> ends{};
  if (::pipe(ends.data()) != 0) fail("cannot open a line between threads: {}", error_text());
  listening_ = std::make_unique<Descriptor>(ends[0]);
  ringing_ = std::make_unique<Descriptor>(ends[1]);
  for (const int end : ends) {
    ::fcntl(end, F_SETFD, FD_CLOEXEC);
    ::fcntl(end, F_SETFL, O_NONBLOCK);
  }
}

Bell::~Bell() = default;

// A full pipe is ringing already.
void Bell::ring() const { [[maybe_unused]] const ssize_t count = ::write(ringing_->get(), "", 1); }

void Bell::wait(std::chrono::milliseconds timeout) const { wait_on(-1, 0, listening_->get(), timeout); }

struct Channel::State {
  Descriptor socket;
  std::string outgoing;
  std::size_t sent = 0;
  Inbox inbox;
  bool ended = false;

  void write_some() {
    const ssize_t count = ::send(socket.get(), outgoing.data() + sent, outgoing.size() - sent, MSG_NOSIGNAL);
    if (count >= 0) {
      sent += static_cast<std::size_t>(count);
    } else if (errno == EPIPE || errno == ECONNRESET || errno == ENOTCONN) {
      sent = outgoing.size();
    } else if (errno != EAGAIN && errno != EINTR) {
      fail("cannot write to snug's other process: {}", error_text());
    }
    if (sent < outgoing.size()) return;
    empty_buffer(outgoing);
    sent = 0;
  }

  void read_some() {
    std::array<char, 16 * KiB> piece;
    const ssize_t count = ::recv(socket.get(), piece.data(), piece.size(), 0);
    if (count > 0) {
      inbox.add({piece.data(), static_cast<std::size_t>(count)});
    } else if (count == 0 || errno == ECONNRESET) {
      ended = true;
    } else if (errno != EAGAIN && errno != EINTR) {
      fail("cannot read from snug's other process: {}", error_text());
    }
  }

  bool wait(short events, std::chrono::milliseconds timeout, const Bell* bell = nullptr) const {
    return wait_on(socket.get(), events, bell != nullptr ? bell->listening_->get() : -1, timeout);
  }
};

Channel::Channel(Descriptor socket) : state_(std::make_unique<State>()) {
  ::fcntl(socket.get(), F_SETFL, O_NONBLOCK);  // macOS ignores MSG_DONTWAIT when sending
  state_->socket = std::move(socket);
}

Channel::Channel(Channel&&) noexcept = default;
Channel& Channel::operator=(Channel&&) noexcept = default;
Channel::~Channel() = default;

void Channel::send(std::string_view message) {
  append_message(state_->outgoing, message);
  state_->write_some();
}

void Channel::flush() {
  while (!state_->outgoing.empty()) {
    if (state_->wait(POLLOUT, forever)) state_->write_some();
  }
}

std::optional<std::string_view> Channel::receive(std::chrono::milliseconds timeout, const Bell* bell) {
  // The time starts again whenever bytes move, which they do only until a message is whole or all are sent.
  for (;;) {
    if (const auto message = state_->inbox.take()) return message;
    const bool sending = !state_->outgoing.empty();
    if (state_->ended || !state_->wait(sending ? POLLIN | POLLOUT : POLLIN, timeout, bell)) return std::nullopt;
    if (sending) state_->write_some();
    state_->read_some();
  }
}

bool Channel::ended() const { return state_->ended; }

}  // namespace snug::os
