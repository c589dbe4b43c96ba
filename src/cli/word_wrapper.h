#pragma once

#include <string>
#include <string_view>

namespace snug::cli {

// Breaks a streamed answer's lines between words. Fenced code is left alone, so that it can be copied.
class WordWrapper {
 public:
  // `text` is printable. Returns what can be shown: all but a word that may not be over.
  std::string push(std::string_view text, int columns);

 private:
  void end_word(int columns, std::string& out);

  std::string blanks_;  // before the word
  std::string word_;
  int word_width_ = 0;
  int column_ = 0;
  bool line_started_ = false;
  bool in_code_ = false;
};

}  // namespace snug::cli
