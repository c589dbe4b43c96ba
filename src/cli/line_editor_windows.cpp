// The console edits the line itself, and keeps a history for as long as its window is open.
#include <vector>

#include "cli/line_editor.h"
#include "os/terminal.h"

namespace snug::cli {

struct LineEditor::State {
  // Answers alone go to a stdout that is redirected.
  os::Stream screen = os::is_terminal(os::Stream::output) ? os::Stream::output : os::Stream::error;
  std::vector<char> buffer = std::vector<char>(64 * 1024);  // the console takes no longer line than fits
};

LineEditor::LineEditor() : state_(std::make_unique<State>()) {}

LineEditor::~LineEditor() = default;

Typed LineEditor::read(const std::string& prompt) {
  const os::InterruptCatcher catcher;
  os::InterruptCatcher::take();  // one that came too late for the last answer
  os::write_stream(state_->screen, prompt);
  std::string text;
  while (!text.ends_with('\n')) {
    const std::size_t count = os::read_input(state_->buffer);
    if (count == 0) {
      os::write_stream(state_->screen, "\n");
      return {.key = os::InterruptCatcher::take() ? Key::interrupt : Key::end};
    }
    text.append(state_->buffer.data(), count);
  }
  text.pop_back();
  return {std::move(text)};
}

void LineEditor::remember(const std::string& /*entry*/) {}

}  // namespace snug::cli
