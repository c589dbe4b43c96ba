#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace snug::text {

// Turns an answer's pieces into text that is safe to show: always valid UTF-8, never part of a character or of a stop
// string.
class AnswerStream {
 public:
  explicit AnswerStream(std::vector<std::string> stop_strings);

  // Returns the text that has become final.
  std::string push(std::string_view piece);

  // Returns what was held back.
  std::string finish();

  bool stopped() const;  // a stop string has appeared
};

}  // namespace snug::text
