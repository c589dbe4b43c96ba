// Reads what the user types, with editing, pasting and a history that lasts across runs.
#pragma once

#include <memory>
#include <string>

namespace snug::cli {

enum class Key { enter, interrupt, end };

struct Typed {
  std::string text;  // has newlines only if they were pasted or recalled
  Key key = Key::enter;
};

// Needs stdin to be a terminal.
class LineEditor {
 public:
  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  Typed read(const std::string& prompt);

  // Adds to the history. As in a shell, an entry that starts with a space is not written to the disk.
  void remember(const std::string& entry);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::cli
