// The standard streams, and the terminal that may be behind them.
#pragma once

#include <cstddef>
#include <span>
#include <string_view>

namespace snug::os {

enum class Stream { input, output, error };

// Call it before any file is opened. Afterwards no file can take the place of a stream that the process started
// without, and a write to a closed pipe fails instead of killing.
void prepare_streams();

bool is_terminal(Stream stream);

// 80 when it is not known.
int terminal_columns(Stream stream);

// Returns how many bytes it read: 0 at the end.
std::size_t read_input(std::span<char> into);

// Writes all of `text`, unbuffered. Returns false when the reader has gone, and throws on any other failure.
bool write_stream(Stream stream, std::string_view text);

// Until the terminal's settings are next changed, Ctrl-C is read from the input and sends no signal.
void make_ctrl_c_a_key();

// While one exists, Ctrl-C ends the wait that the process is in, and not the process.
class InterruptCatcher {
 public:
  InterruptCatcher();
  InterruptCatcher(const InterruptCatcher&) = delete;
  InterruptCatcher& operator=(const InterruptCatcher&) = delete;
  ~InterruptCatcher();

  // Whether Ctrl-C has been pressed since the last call.
  static bool take();

 private:
  void (*previous_)(int);
};

}  // namespace snug::os
