// All that the program prints: results on stdout, and everything else on stderr.
#pragma once

#include <exception>
#include <functional>
#include <string>
#include <string_view>

#include "cli/word_wrapper.h"
#include "os/terminal.h"

namespace snug::cli {

// Whoever read stdout has gone, as `head` does.
struct OutputClosed : std::exception {};

// Valid UTF-8 that cannot drive a terminal. Control characters but newline and tab are spelled as in JSON, and carriage
// returns are dropped.
std::string printable(std::string_view text);

// Whether the stream is a terminal that understands escape sequences.
bool is_capable_terminal(os::Stream stream);

bool wants_colour(os::Stream stream);

class Console {
 public:
  // To stdout: made printable for a terminal, and unchanged for anything else.
  void print(std::string_view text);

  // As `print`, a piece at a time, and on a terminal with lines broken between words. End with a newline.
  void print_answer(std::string_view piece);

  // To stdout, for the program's own text, which may have colours.
  void print_styled(std::string_view text);

  // To stderr, on lines of its own. A failure to write there is ignored.
  void note(std::string_view text);
  void warn(std::string_view text);
  std::function<void(std::string_view)> warn_callback();

  // For a terminal's stderr: a line that the next one, or any other output, replaces.
  void show_status(std::string_view line);
  void clear_status();

 private:
  void leave_output_line();

  bool output_is_terminal_ = os::is_terminal(os::Stream::output);
  bool error_is_terminal_ = os::is_terminal(os::Stream::error);
  WordWrapper wrapper_;
  bool within_output_line_ = false;
  bool status_shown_ = false;
};

}  // namespace snug::cli
