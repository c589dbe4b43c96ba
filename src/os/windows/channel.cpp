// A named pipe, with a read always under way and at most one write.
#include "os/channel.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <random>
#include <string>

#include "base/error.h"
#include "os/framing.h"
#include "os/windows/win32.h"

namespace snug::os {
namespace {

constexpr DWORD pipe_buffer = 256 * KiB;

DWORD in_milliseconds(std::chrono::milliseconds timeout) {
  return timeout.count() < 0 ? INFINITE : static_cast<DWORD>(std::min<std::int64_t>(timeout.count(), INT32_MAX));
}

// A read or a write that the system carries out meanwhile.
class Transfer {
 public:
  bool busy() const { return busy_; }
  HANDLE event() const { return event_.get(); }

  // `call` is ReadFile or WriteFile. Returns false if the other end has closed.
  template <typename Call>
  bool start(Call call, const Descriptor& pipe, char* data, std::size_t size) {
    request_ = {.hEvent = event()};
    busy_ =
        call(pipe.get(), data, static_cast<DWORD>(size), nullptr, &request_) != 0 || GetLastError() == ERROR_IO_PENDING;
    if (!busy_) require_closed();
    return busy_;
  }

  bool is_over() const { return busy_ && WaitForSingleObject(event(), 0) == WAIT_OBJECT_0; }

  // How many bytes have moved. None if the other end has closed.
  std::optional<DWORD> finish(const Descriptor& pipe) {
    busy_ = false;
    DWORD count = 0;
    if (GetOverlappedResult(pipe.get(), &request_, &count, TRUE) != 0) return count;
    require_closed();
    return std::nullopt;
  }

  // Afterwards the system leaves the buffer alone.
  void cancel(const Descriptor& pipe) {
    if (!busy_) return;
    DWORD count = 0;
    CancelIoEx(pipe.get(), &request_);
    GetOverlappedResult(pipe.get(), &request_, &count, TRUE);
  }

 private:
  static void require_closed() {
    const DWORD error = GetLastError();
    if (is_closed_pipe(error)) return;
    fail("cannot reach snug's other process: {}", error_text(error));
  }

  Descriptor event_ = make_event(true);
  OVERLAPPED request_{};
  bool busy_ = false;
};

}  // namespace

// An anonymous pipe goes one way and cannot be waited for. This one has a single instance, which is taken at once.
std::pair<Descriptor, Descriptor> make_pipe() {
  std::random_device random;
  const std::wstring name = widened(fmt::format(R"(\\.\pipe\snug-{:08x}{:08x})", random(), random()));
  Descriptor first(CreateNamedPipeW(name.c_str(),
                                    PIPE_ACCESS_DUPLEX | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE,
                                    PIPE_REJECT_REMOTE_CLIENTS, 1, pipe_buffer, pipe_buffer, 0, nullptr));
  SECURITY_ATTRIBUTES inherited{.nLength = sizeof inherited, .bInheritHandle = TRUE};
  Descriptor second(first ? CreateFileW(name.c_str(), GENERIC_READ | GENERIC_WRITE, 0, &inherited, OPEN_EXISTING,
                                        FILE_FLAG_OVERLAPPED, nullptr)
                          : nullptr);
  if (!second) fail("cannot open a line between processes: {}", error_text());
  return {std::move(first), std::move(second)};
}

bool is_from_make_pipe(HANDLE pipe) {
  struct {
    DWORD bytes;
    wchar_t text[MAX_PATH];
  } name{};
  return GetFileType(pipe) == FILE_TYPE_PIPE &&
         GetFileInformationByHandleEx(pipe, FileNameInfo, &name, sizeof name) != 0 &&
         std::wstring_view(name.text, name.bytes / sizeof(wchar_t)).starts_with(L"\\snug-");
}

// One event is both of its ends.
Bell::Bell() : listening_(std::make_unique<Descriptor>(make_event(false))) {}

Bell::~Bell() = default;

void Bell::ring() const { SetEvent(listening_->get()); }

void Bell::wait(std::chrono::milliseconds timeout) const {
  WaitForSingleObject(listening_->get(), in_milliseconds(timeout));
}

struct Channel::State {
  Descriptor pipe;
  std::string outgoing;
  std::string leaving;  // the write under way has it
  Transfer writing;
  std::array<char, 16 * KiB> arriving;
  Transfer reading;
  Inbox inbox;
  bool ended = false;

  ~State() {
    writing.cancel(pipe);
    reading.cancel(pipe);
  }

  // A write to a pipe ends only when all of it is taken.
  void write_some() {
    while (writing.is_over() || (!writing.busy() && !outgoing.empty())) {
      if (writing.busy()) {
        writing.finish(pipe);
      } else {
        leaving.swap(outgoing);
        if (writing.start(WriteFile, pipe, leaving.data(), leaving.size())) continue;
      }
      empty_buffer(leaving);
    }
  }

  void read_some() {
    const std::optional<DWORD> count = reading.finish(pipe);
    inbox.add({arriving.data(), count.value_or(0)});
    ended = !count;
  }

  // False when the time is up, Ctrl-C was pressed, the bell has rung or the line has ended.
  bool wait(std::chrono::milliseconds timeout, const Bell* bell) {
    if (!ended && !reading.busy()) ended = !reading.start(ReadFile, pipe, arriving.data(), arriving.size());
    if (ended) return false;
    std::array<HANDLE, 4> events = {interrupt_event()};
    DWORD count = 1;
    if (bell != nullptr) events[count++] = bell->listening_->get();
    const DWORD first_transfer = count;
    events[count++] = reading.event();
    if (writing.busy()) events[count++] = writing.event();
    const DWORD first_set = WaitForMultipleObjects(count, events.data(), FALSE, in_milliseconds(timeout));
    if (first_set == WAIT_FAILED) fail("cannot wait for snug's other process: {}", error_text());
    return first_set >= first_transfer && first_set < count;
  }
};

Channel::Channel(Descriptor socket) : state_(std::make_unique<State>()) { state_->pipe = std::move(socket); }
Channel::Channel(Channel&&) noexcept = default;
Channel& Channel::operator=(Channel&&) noexcept = default;
Channel::~Channel() = default;

void Channel::send(std::string_view message) {
  append_message(state_->outgoing, message);
  state_->write_some();
}

void Channel::flush() {
  while (state_->writing.busy()) {
    WaitForSingleObject(state_->writing.event(), INFINITE);
    state_->write_some();
  }
}

std::optional<std::string_view> Channel::receive(std::chrono::milliseconds timeout, const Bell* bell) {
  // The time starts again whenever bytes move, which they do only until a message is whole or all are sent.
  for (;;) {
    if (const auto message = state_->inbox.take()) return message;
    if (!state_->wait(timeout, bell)) return std::nullopt;
    state_->write_some();
    if (state_->reading.is_over()) state_->read_some();
  }
}

bool Channel::ended() const { return state_->ended; }

}  // namespace snug::os
