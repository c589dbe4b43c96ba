#include "cli/console.h"

#include <utility>

#include "base/error.h"
#include "cli/environment.h"
#include "scheduler/ranks.h"
#include "text/answer_stream.h"

namespace snug::cli {
namespace {

constexpr std::string_view erase_line_end = "\x1b[K";

void write_error(std::string_view text) {
  try {
    os::write_stream(os::Stream::error, text);
  } catch (const Error&) {
    // There is nowhere left to report it.
  }
}

}  // namespace

std::string printable(std::string_view text) {
  text::AnswerStream repair({});
  std::string valid = repair.push(text);
  valid += repair.finish();

  std::string result;
  for (std::size_t i = 0; i < valid.size(); ++i) {
    const auto byte = static_cast<unsigned char>(valid[i]);
    const bool starts_c1_control = byte == 0xc2 && static_cast<unsigned char>(valid[i + 1]) < 0xa0;
    if (starts_c1_control) {
      result += fmt::format("\\u{:04x}", static_cast<unsigned char>(valid[++i]));
    } else if ((byte >= 0x20 && byte != 0x7f) || byte == '\n' || byte == '\t') {
      result += valid[i];
    } else if (byte != '\r') {
      result += fmt::format("\\u{:04x}", byte);
    }
  }
  return result;
}

// mpirun gives its ranks a terminal, wherever its own output goes.
bool is_capable_terminal(os::Stream stream) {
  return os::is_terminal(stream) && environment_value("TERM") != "dumb" && !scheduler::rank_under_mpirun();
}

bool wants_colour(os::Stream stream) { return is_capable_terminal(stream) && environment_value("NO_COLOR").empty(); }

void Console::print(std::string_view text) {
  if (output_is_terminal_) {
    print_styled(printable(text));
  } else {
    print_styled(text);
  }
}

void Console::print_answer(std::string_view piece) {
  if (output_is_terminal_ && !scheduler::rank_under_mpirun()) {
    print_styled(wrapper_.push(printable(piece), os::terminal_columns(os::Stream::output)));
  } else {
    print(piece);
  }
}

void Console::print_styled(std::string_view text) {
  if (text.empty()) return;
  clear_status();
  if (!os::write_stream(os::Stream::output, text)) throw OutputClosed();
  within_output_line_ = !text.ends_with('\n');
}

void Console::note(std::string_view text) {
  clear_status();
  leave_output_line();
  write_error(printable(text) + "\n");
}

void Console::warn(std::string_view text) { note(fmt::format("Warning: {}", text)); }

std::function<void(std::string_view)> Console::warn_callback() {
  return [this](std::string_view text) { warn(text); };
}

void Console::show_status(std::string_view line) {
  leave_output_line();
  write_error(fmt::format("\r{}{}", printable(line), erase_line_end));
  status_shown_ = true;
}

void Console::clear_status() {
  if (!std::exchange(status_shown_, false)) return;
  write_error("\r");
  write_error(erase_line_end);
}

void Console::leave_output_line() {
  if (std::exchange(within_output_line_, false) && error_is_terminal_) write_error("\n");
}

}  // namespace snug::cli
