// The commands and flags as the parser has them, and the files that are written from that.
#pragma once

#include <string>
#include <vector>

namespace snug::cli::manual {

struct Argument {
  std::string name;
  std::string help;
  bool required = false;
  bool repeats = false;
};

struct Flag {
  std::string name;         // without its dashes
  std::string letter;       // likewise; empty if it has no short form
  std::string placeholder;  // empty for a switch
  std::string help;
  std::string default_text;
  std::string group;
};

struct Command {
  std::vector<std::string> names;  // its own first
  std::string help;
  std::vector<Argument> arguments;
  std::vector<Flag> flags;
};

struct Synopsis {
  std::string version;
  std::vector<Command> commands;
};

std::string man_page(const Synopsis& synopsis);
std::string bash_completion(const Synopsis& synopsis);
std::string zsh_completion(const Synopsis& synopsis);
std::string fish_completion(const Synopsis& synopsis);

}  // namespace snug::cli::manual
