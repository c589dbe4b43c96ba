#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace snug::text {

// Turns an answer's pieces into text that is safe to show: always valid UTF-8, never part of a character or of a stop
// string. Invalid bytes become U+FFFD. The text does not depend on where the pieces are cut.
class AnswerStream {
 public:
  // Empty stop strings are ignored. For `drop_leading_space`, see Tokenizer::adds_leading_space.
  explicit AnswerStream(std::vector<std::string> stop_strings, bool drop_leading_space = false);

  // Returns the text that has become final: none, once stopped.
  std::string push(std::string_view piece);

  // Returns what was held back.
  std::string finish();

  bool stopped() const { return !found_.empty(); }           // a stop string has appeared
  const std::string& stop_string() const { return found_; }  // that one
  bool holds_back() const { return !stopped() && (!partial_character_.empty() || !held().empty()); }

 private:
  // Searches for one stop string by the method of Knuth, Morris and Pratt.
  struct Stop {
    explicit Stop(std::string stop_string);
    std::uint32_t extended(std::uint32_t prefix_size, char byte) const;

    std::string text;
    std::vector<std::uint32_t> borders;
    std::uint32_t matched = 0;  // the answer ends with this many of its bytes
  };

  std::string complete_characters(std::string_view piece);
  std::string release(std::string_view text);
  std::string_view held() const;

  std::vector<Stop> stops_;
  std::string partial_character_;
  bool drop_leading_space_;
  std::string found_;
};

}  // namespace snug::text
