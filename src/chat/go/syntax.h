// A parsed Go template.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace snug::chat::go {

constexpr std::size_t max_variables = 1000;  // in scope at once

// The comments give the children.
enum class Kind : std::uint8_t {
  list,  // statements
  text,
  action,  // a pipeline
  if_,     // a pipeline, a list, and a list for `else`
  with,    // likewise
  range,   // likewise
  call,    // a pipeline or none, for the template named by `text`
  break_,
  continue_,
  pipeline,  // commands
  command,   // operands
  dot,
  variable,
  function,
  string,
  integer,
  boolean,
  nil,
};

struct Node {
  Kind kind = Kind::list;
  int line = 0;
  std::string text;
  std::int64_t number = 0;          // a constant, or a variable's slot
  std::vector<std::string> fields;  // that follow a dot, a variable or a pipeline in brackets
  std::vector<std::size_t> slots;   // of the variables that a pipeline sets
  std::vector<Node> children;
};

struct Program {
  Node main;
  std::map<std::string, Node> defined;
  std::size_t slots = 1;  // that any one template needs; `$` has the first
};

// `line` is left at any fault.
Program parse(std::string_view source, int& line);

}  // namespace snug::chat::go
