// Reads one whole block of tool calls.
#pragma once

#include <span>
#include <string_view>
#include <vector>

#include "chat/formats.h"
#include "chat/message.h"

namespace snug::chat {

// Follows JSON's strings and brackets, a byte at a time.
class Brackets {
 public:
  explicit Brackets(std::string_view quotes = "\"") : quotes_(quotes) {}

  bool closed_by(char byte);  // whether it closes the outermost bracket
  bool in_string() const { return quote_ != 0; }

 private:
  std::string_view quotes_;
  char quote_ = 0;
  bool escaped_ = false;
  std::size_t depth_ = 0;
};

// The size of the object or list that the text starts with, or 0.
std::size_t json_size(std::string_view text);

// Whether a block that starts with this byte, after any blanks, may hold a call.
bool may_start_calls(const CallFormat& format, char byte);

// `block` lies between the format's markers; in Harmony it starts with the header. The calls have no ids yet.
// There are none unless all are well formed and of these tools.
std::vector<ToolCall> read_calls(const CallFormat& format, std::string_view block, std::span<const Tool> tools);

}  // namespace snug::chat
