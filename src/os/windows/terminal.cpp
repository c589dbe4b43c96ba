// The handles are used, and not the C library's streams, which would change line endings and stop at Ctrl-Z.
#include "os/terminal.h"

#include <algorithm>
#include <atomic>
#include <csignal>

#include "base/error.h"
#include "os/windows/win32.h"

namespace snug::os {
namespace {

constexpr wchar_t ctrl_d = 4;
constexpr wchar_t ctrl_z = 26;

std::atomic<bool> interrupted = false;

HANDLE handle_of(Stream stream) {
  return GetStdHandle(stream == Stream::input ? STD_INPUT_HANDLE
                                              : (stream == Stream::output ? STD_OUTPUT_HANDLE : STD_ERROR_HANDLE));
}

// It runs on a thread of its own, and the C library forgets it before each call.
void note_interrupt(int /*signal*/) {
  std::signal(SIGINT, note_interrupt);
  interrupted = true;
  SetEvent(interrupt_event());
}

// The console edits the line. Empty after Ctrl-C, and after Ctrl-D or Ctrl-Z at the start of one.
std::string read_console(std::size_t most_bytes) {
  std::wstring line(most_bytes / 3, 0);
  CONSOLE_READCONSOLE_CONTROL control{.nLength = sizeof control, .dwCtrlWakeupMask = 1U << ctrl_d};
  DWORD count = 0;
  ResetEvent(interrupt_event());
  const BOOL read =
      ReadConsoleW(handle_of(Stream::input), line.data(), static_cast<DWORD>(line.size()), &count, &control);
  if (read == 0 || count == 0) {
    WaitForSingleObject(interrupt_event(), 1000);  // the read ends before the handler starts
    return "";
  }
  line.resize(line.front() == ctrl_z ? 0 : count);
  std::erase_if(line, [](wchar_t c) { return c == L'\r' || c == ctrl_d; });
  return narrowed(line);
}

bool write_console(HANDLE console, std::string_view text) {
  const std::wstring wide = widened(text);
  DWORD count = 0;
  return WriteConsoleW(console, wide.data(), static_cast<DWORD>(wide.size()), &count, nullptr) != 0;
}

bool write_bytes(HANDLE file, std::string_view text) {
  for (DWORD count = 0; !text.empty(); text.remove_prefix(count)) {
    const auto size = static_cast<DWORD>(std::min<std::size_t>(text.size(), 1U << 20U));
    if (WriteFile(file, text.data(), size, &count, nullptr) == 0) return false;
  }
  return true;
}

}  // namespace

HANDLE interrupt_event() {
  static const auto* const event = new Descriptor(make_event(false));  // a handler may run while the process exits
  return event->get();
}

void prepare_streams() {
  for (const Stream stream : {Stream::output, Stream::error}) {
    if (DWORD mode = 0; GetConsoleMode(handle_of(stream), &mode) != 0) {
      SetConsoleMode(handle_of(stream), mode | ENABLE_PROCESSED_OUTPUT | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
    }
  }
}

bool is_terminal(Stream stream) {
  DWORD mode = 0;
  return GetConsoleMode(handle_of(stream), &mode) != 0;
}

int terminal_columns(Stream stream) {
  CONSOLE_SCREEN_BUFFER_INFO screen{};
  if (GetConsoleScreenBufferInfo(handle_of(stream), &screen) == 0) return 80;
  return screen.srWindow.Right - screen.srWindow.Left + 1;
}

std::size_t read_input(std::span<char> into) {
  if (is_terminal(Stream::input)) return read_console(into.size()).copy(into.data(), into.size());
  HANDLE input = handle_of(Stream::input);
  DWORD count = 0;
  // A pipe passes an empty write on. Under Wine, one that has ended gives nothing but those.
  constexpr int most_empty_writes = 1000;
  for (int empty = 0; ReadFile(input, into.data(), static_cast<DWORD>(into.size()), &count, nullptr) != 0; ++empty) {
    if (count > 0 || GetFileType(input) != FILE_TYPE_PIPE || empty == most_empty_writes) return count;
  }
  const DWORD error = GetLastError();
  if (is_closed_pipe(error) || error == ERROR_HANDLE_EOF || error == ERROR_INVALID_HANDLE) return 0;
  fail("cannot read the input: {}", error_text(error));
}

bool write_stream(Stream stream, std::string_view text) {
  if ((is_terminal(stream) ? write_console : write_bytes)(handle_of(stream), text)) return true;
  const DWORD error = GetLastError();
  if (is_closed_pipe(error)) return false;
  fail("cannot write the output: {}", error_text(error));
}

InterruptCatcher::InterruptCatcher() : previous_(std::signal(SIGINT, note_interrupt)) {}

InterruptCatcher::~InterruptCatcher() { std::signal(SIGINT, previous_); }

bool InterruptCatcher::take() { return interrupted.exchange(false); }

}  // namespace snug::os
