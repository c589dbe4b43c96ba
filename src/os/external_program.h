// Another program, run without a shell.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace snug::os {

// It reads no input, and the terminal's signals pass it by.
class ExternalProgram {
 public:
  // The first argument is looked for in PATH.
  explicit ExternalProgram(std::vector<std::string> arguments);
  ExternalProgram(const ExternalProgram&) = delete;
  ExternalProgram& operator=(const ExternalProgram&) = delete;

  // It gets a second to end by itself, and another once it has been asked to. Then it is killed.
  ~ExternalProgram();

  bool running();

  // The start of what it has written to either stream.
  std::string output() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::os
