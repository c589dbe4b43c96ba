#include "chat/jinja/lexer.h"

#include <algorithm>
#include <charconv>
#include <optional>

#include "base/error.h"
#include "base/strings.h"
#include "chat/jinja/budget.h"
#include "chat/jinja/unicode.h"

namespace snug::chat::jinja {
namespace {

using Kind = Lexeme::Kind;

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), line_(&line) {}

  std::vector<Lexeme> run() {
    while (position_ < source_.size()) {
      const std::size_t tag = find_tag(position_);
      read_data(tag);
      if (tag == source_.size()) break;
      if (const auto end = end_of_word_tag(tag, "raw")) {
        read_raw(*end);
      } else if (source_[tag + 1] == '#') {
        skip_comment();
      } else {
        read_tag();
      }
    }
    emit(Kind::end, "");
    return std::move(lexemes_);
  }

 private:
  char at(std::size_t offset) const { return offset < source_.size() ? source_[offset] : '\0'; }
  bool looking_at(std::size_t offset, std::string_view text) const { return source_.substr(offset).starts_with(text); }
  std::size_t after_sign(std::size_t offset) const { return offset + (at(offset) == '-' || at(offset) == '+' ? 1 : 0); }

  void move_to(std::size_t offset) {
    for (; position_ < offset; ++position_) *line_ += at(position_) == '\n' ? 1 : 0;
  }

  void emit(Kind kind, std::string_view text) {
    if (lexemes_.size() >= max_template_tokens) fail("it has more than {} tokens", max_template_tokens);
    lexemes_.push_back({kind, *line_, std::string(text)});
  }

  std::size_t find_tag(std::size_t from) const {
    for (std::size_t i = source_.find('{', from); i != npos; i = source_.find('{', i + 1)) {
      if (at(i + 1) == '{' || at(i + 1) == '%' || at(i + 1) == '#') return i;
    }
    return source_.size();
  }

  // Reads up to a tag, less the whitespace that a minus sign or lstrip_blocks removes.
  void read_data(std::size_t tag) {
    std::string_view data = source_.substr(position_, tag - position_);
    if (at(tag + 2) == '-') {
      data = without_trailing_spaces(data);
    } else if (tag < source_.size() && at(tag + 2) != '+' && at(tag + 1) != '{') {
      const std::size_t last_line = data.rfind('\n') + 1;
      const bool starts_line = last_line > 0 || position_ == 0 || at(position_ - 1) == '\n';
      if (starts_line && skip_spaces(data, last_line) == data.size()) data = data.substr(0, last_line);
    }
    if (!data.empty()) emit(Kind::data, data);
    move_to(tag);
  }

  // Moves past the closer that starts at `offset`, and the whitespace that a minus sign or trim_blocks removes.
  void close_tag(std::size_t offset, bool trim_line_end) {
    std::size_t end = after_sign(offset) + 2;
    if (at(offset) == '-') {
      end = skip_spaces(source_, end);
    } else if (trim_line_end && at(offset) != '+' && at(end) == '\n') {
      ++end;
    }
    move_to(end);
  }

  // Where the closer starts, if the tag is `{% word %}`.
  std::optional<std::size_t> end_of_word_tag(std::size_t tag, std::string_view word) const {
    if (at(tag + 1) != '%') return std::nullopt;
    const std::size_t begin = skip_spaces(source_, after_sign(tag + 2));
    if (!looking_at(begin, word)) return std::nullopt;
    const std::size_t end = skip_spaces(source_, begin + word.size());
    return looking_at(after_sign(end), "%}") ? std::optional(end) : std::nullopt;
  }

  void read_raw(std::size_t closer) {
    close_tag(closer, false);
    for (std::size_t tag = find_tag(position_); tag < source_.size(); tag = find_tag(tag + 1)) {
      if (const auto end = end_of_word_tag(tag, "endraw")) {
        read_data(tag);
        close_tag(*end, true);
        return;
      }
    }
    fail("'raw' has no 'endraw'");
  }

  void skip_comment() {
    const std::size_t begin = after_sign(position_ + 2);
    const std::size_t end = source_.find("#}", begin);
    if (end == npos) fail("a comment is never closed");
    close_tag(end > begin && after_sign(end - 1) == end ? end - 1 : end, true);
  }

  void read_tag() {
    const bool block = at(position_ + 1) == '%';
    const std::string_view closer = block ? "%}" : "}}";
    emit(block ? Kind::block_begin : Kind::print_begin, source_.substr(position_, 2));
    move_to(after_sign(position_ + 2));
    open_braces_ = 0;
    while (true) {
      move_to(skip_spaces(source_, position_));
      if (position_ == source_.size()) fail("expected '{}' before the end of the template", closer);
      const bool signed_closer = at(position_) == '-' || (block && at(position_) == '+');
      if (open_braces_ == 0 && looking_at(position_ + (signed_closer ? 1 : 0), closer)) break;
      read_token();
    }
    emit(Kind::tag_end, closer);
    close_tag(position_, block);
  }

  void read_token() {
    const char first = at(position_);
    if (first == '"' || first == '\'') {
      read_string();
    } else if (is_ascii_digit(first)) {
      read_number();
    } else if (const std::size_t end = end_of_name(position_); end > position_) {
      if (end - position_ > max_name_bytes) fail("a name is longer than {} bytes", max_name_bytes);
      take(Kind::name, end - position_);
    } else {
      read_symbol();
    }
  }

  void take(Kind kind, std::size_t size) {
    emit(kind, source_.substr(position_, size));
    move_to(position_ + size);
  }

  std::size_t end_of_name(std::size_t offset) const {
    while (offset < source_.size()) {
      const Character next = character_at(source_, offset);
      if (next.code != '_' && !is_letter(next.code) && !is_digit(next.code)) break;
      offset += next.size;
    }
    return offset;
  }

  void read_symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (looking_at(position_, pair)) {
        take(Kind::symbol, 2);
        return;
      }
    }
    const char symbol = at(position_);
    if (std::string_view("+-*/%~[](){}<>=.:|,").find(symbol) == npos) {
      fail("unexpected character '{}'", source_.substr(position_, character_at(source_, position_).size));
    }
    if (symbol == '{') ++open_braces_;
    if (symbol == '}' && --open_braces_ < 0) fail("unexpected '}}'");
    take(Kind::symbol, 1);
  }

  std::size_t end_of_digits(std::size_t offset) const {
    while (is_ascii_digit(at(offset)) || (at(offset) == '_' && is_ascii_digit(at(offset + 1)))) ++offset;
    return offset;
  }

  void read_number() {
    std::size_t end = end_of_digits(position_);
    Kind kind = Kind::integer;
    if (at(position_) == '0' && std::string_view("xXoObB").find(at(position_ + 1)) != npos) {
      end = end_of_name(position_);
    } else if (at(position_ - 1) != '.') {  // `rows.0.1` is two subscripts
      const std::size_t whole = end;
      if (at(end) == '.' && is_ascii_digit(at(end + 1))) end = end_of_digits(end + 1);
      const bool exponent = (at(end) == 'e' || at(end) == 'E') && is_ascii_digit(at(after_sign(end + 1)));
      if (exponent) end = end_of_digits(after_sign(end + 1));
      if (end > whole) kind = Kind::real;
    }
    take(kind, end - position_);
    std::erase(lexemes_.back().text, '_');
  }

  void read_string() {
    std::string text;
    std::size_t offset = position_ + 1;
    while (at(offset) != at(position_)) {
      if (offset >= source_.size()) fail("a string is never closed");
      const char next = at(offset++);
      if (next == '\\' && offset < source_.size()) {
        text += read_escape(offset);
      } else {
        text += next;
      }
    }
    emit(Kind::string, text);
    move_to(offset + 1);
  }

  std::string read_escape(std::size_t& offset) const {
    const char letter = at(offset);
    if (letter >= '0' && letter <= '7') return read_code(offset, 8, 3);
    ++offset;
    if (letter == '\n') return "";
    if (letter == 'x') return read_code(offset, 16, 2);
    if (letter == 'u') return read_code(offset, 16, 4);
    if (letter == 'U') return read_code(offset, 16, 8);
    if (letter == 'N') fail("\\N escapes are not supported");
    const std::size_t known = std::string_view("\\'\"abfnrtv").find(letter);
    if (known == npos) return {'\\', letter};
    return {std::string_view("\\'\"\a\b\f\n\r\t\v")[known]};
  }

  std::string read_code(std::size_t& offset, int base, std::size_t width) const {
    const std::string_view digits = source_.substr(offset, width);
    std::uint32_t code = 0;
    const auto size = static_cast<std::size_t>(
        std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data());
    if ((base == 16 && size != width) || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      fail("a string has an escape that is no character");
    }
    offset += size;
    return utf8(code);
  }

  std::string_view source_;
  int* line_;
  std::size_t position_ = 0;
  int open_braces_ = 0;  // inside a dict, }} closes no tag
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> lex(std::string_view source, int& line) {
  if (source.size() > max_template_bytes) {
    fail("it has {} bytes, and the limit is {}", source.size(), max_template_bytes);
  }
  // Jinja reads every kind of line end as \n, in string literals too, and drops the last.
  std::string plain = with_plain_line_ends(source);
  if (plain.ends_with('\n')) plain.pop_back();
  return Lexer(plain, line).run();
}

}  // namespace snug::chat::jinja
