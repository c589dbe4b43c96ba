#include "os/terminal.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

#include "base/error.h"
#include "os/posix/descriptor.h"

namespace snug::os {
namespace {

std::atomic<bool> interrupted = false;

int descriptor(Stream stream) { return static_cast<int>(stream); }

// Some parents hand their children streams that do not block.
bool wait_to_retry(Stream stream) {
  if (errno != EAGAIN) return errno == EINTR;
  pollfd request{.fd = descriptor(stream), .events = static_cast<short>(stream == Stream::input ? POLLIN : POLLOUT)};
  poll(&request, 1, -1);
  return true;
}

}  // namespace

void prepare_streams() {
  for (const Stream stream : {Stream::input, Stream::output, Stream::error}) {
    // Read-only, so that a missing input is empty and writing to a missing output still fails.
    if (fcntl(descriptor(stream), F_GETFD) == -1) open("/dev/null", O_RDONLY);
  }
  std::signal(SIGPIPE, SIG_IGN);
}

bool is_terminal(Stream stream) { return isatty(descriptor(stream)) == 1; }

int terminal_columns(Stream stream) {
  winsize size{};
  return ioctl(descriptor(stream), TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::size_t read_input(std::span<char> into) {
  for (;;) {
    const ssize_t count = read(STDIN_FILENO, into.data(), into.size());
    if (count >= 0) return static_cast<std::size_t>(count);
    if (!wait_to_retry(Stream::input)) fail("cannot read the input: {}", error_text());
  }
}

bool write_stream(Stream stream, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = write(descriptor(stream), text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(static_cast<std::size_t>(count));
    } else if (errno == EPIPE) {
      return false;
    } else if (!wait_to_retry(stream)) {
      fail("cannot write the output: {}", error_text());
    }
  }
  return true;
}

void make_ctrl_c_a_key() {
  termios settings{};
  if (tcgetattr(STDIN_FILENO, &settings) != 0) return;
  settings.c_cc[VINTR] = _POSIX_VDISABLE;
  tcsetattr(STDIN_FILENO, TCSANOW, &settings);
}

InterruptCatcher::InterruptCatcher() : previous_(std::signal(SIGINT, [](int /*signal*/) { interrupted = true; })) {}

InterruptCatcher::~InterruptCatcher() { std::signal(SIGINT, previous_); }

bool InterruptCatcher::take() { return interrupted.exchange(false); }

}  // namespace snug::os
