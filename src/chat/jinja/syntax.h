// A parsed template.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace snug::chat::jinja {

// Each comment gives a node's text, if it has one, and then its children.
enum class Syntax : std::uint8_t {
  absent,  // an optional child that is not there

  none,
  boolean,      // "true" or "false"
  integer,      // the digits
  real,         // the digits
  string,       // the contents
  name,         // the name
  list,         // items...
  tuple,        // items...
  dict,         // (key, value)...
  attribute,    // the name: object
  subscript,    // object, key
  slice,        // object, start?, stop?, step?
  call,         // callee, arguments...
  filter,       // the name: input, arguments...
  test,         // the name: input, arguments...
  keyword,      // the name of an argument or parameter: value?
  unary,        // the operator: operand
  binary,       // the operator: left, right
  logical,      // "and" or "or": left, right
  comparison,   // first, operands...
  operand,      // the operator before it: value
  conditional,  // condition, then, otherwise?
  capture,      // block, whose output is the value
  macro,        // the name: block, keywords...

  block,       // statements...
  data,        // the text
  print,       // value
  branch,      // (condition?, block)...
  loop,        // "recursive" or nothing: target, items, condition?, block, otherwise?
  assign,      // target, value
  with,        // block, (target, value)...
  break_loop,  //
  continue_loop,
};

struct Node {
  Syntax syntax = Syntax::absent;
  int line = 0;
  int height = 0;
  std::string text;
  std::vector<Node> children;

  bool is(Syntax other) const { return syntax == other; }
  const Node& operator[](std::size_t index) const { return children[index]; }
  void add(Node child);  // refuses a tree that is too tall to walk or destroy
};

// `line` follows the progress, for the caller's error message.
Node parse(std::string_view source, int& line);

}  // namespace snug::chat::jinja
