#include "cli/word_wrapper.h"

#include <utf8proc.h>

#include "base/bytes.h"
#include "text/unicode.h"

namespace snug::cli {
namespace {

constexpr std::size_t longest_held = 40;  // bytes; a longer run, such as an address, streams as it comes
constexpr int tab_columns = 8;

}  // namespace

std::string WordWrapper::push(std::string_view text, int columns) {
  std::string out;
  while (!text.empty()) {
    const text::Character character = text::first_character(text);
    if (character.code == '\n') {
      end_word(columns, out);
      out += '\n';
      column_ = 0;
      line_started_ = false;
    } else if (character.code == ' ' || character.code == '\t') {
      if (!word_.empty()) end_word(columns, out);
      blanks_ += text.front();
    } else {
      const int width = utf8proc_charwidth(character.code);
      word_ += text.substr(0, character.size);
      word_width_ += width;
      // Scripts with wide characters put no spaces between words.
      if (width > 1 || word_.size() > longest_held) end_word(columns, out);
    }
    text.remove_prefix(character.size);
  }
  return out;
}

void WordWrapper::end_word(int columns, std::string& out) {
  if (!line_started_ && word_.starts_with("```")) in_code_ = !in_code_;
  for (const char blank : blanks_) column_ = blank == '\t' ? round_up(column_ + 1, tab_columns) : column_ + 1;
  const bool may_break = line_started_ && !in_code_ && !blanks_.empty();
  if (may_break && column_ + word_width_ > columns) {
    blanks_.assign(word_.empty() ? 0 : 1, '\n');
    column_ = 0;
  }
  out += blanks_;
  out += word_;
  column_ += word_width_;
  if (column_ > columns) column_ %= columns;  // the terminal has broken the line itself
  line_started_ = true;
  blanks_.clear();
  word_.clear();
  word_width_ = 0;
}

}  // namespace snug::cli
