#include "chat/go/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/strings.h"
#include "chat/jinja/budget.h"
#include "chat/jinja/unicode.h"

namespace snug::chat::go {
namespace {

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : rest_(source), line_(line) {}

  std::vector<Lexeme> run() {
    while (!rest_.empty()) {
      std::string_view text = advance(rest_.find("{{"));
      if (rest_.starts_with("{{-") && is_blank(at(3))) {
        text = text.substr(0, text.find_last_not_of(blanks) + 1);
        advance(4);
      } else if (!take("{{")) {
        add(Word::text, text);
        break;
      }
      if (!text.empty()) add(Word::text, text);
      rest_.starts_with("/*") ? skip_comment() : read_action();
    }
    add(Word::end, "");
    return std::move(lexemes_);
  }

 private:
  char at(std::size_t offset) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view advance(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool take(std::string_view start) { return rest_.starts_with(start) && !advance(start.size()).empty(); }

  void add(Word kind, std::string_view text) {
    if (lexemes_.size() == jinja::max_template_tokens) fail("it has more than {} tokens", jinja::max_template_tokens);
    lexemes_.push_back({kind, std::string(text), line_, attached_});
    attached_ = true;
  }

  bool take_close() {
    if (!is_blank(at(0)) || !rest_.substr(1).starts_with("-}}")) return take("}}");
    advance(4);
    advance(rest_.find_first_not_of(blanks));
    return true;
  }

  void skip_comment() {
    advance(rest_.find("*/", 2));
    if (!take("*/") || !take_close()) fail("a comment must end with */}}}}");
  }

  void read_action() {
    add(Word::open, "{{");
    while (!take_close()) {
      if (rest_.empty()) fail("an action is not closed");
      if (is_blank(at(0))) {
        advance(1);
        attached_ = false;
      } else {
        read_word();
      }
    }
    add(Word::close, "}}");
  }

  // Where the letters, digits and underscores from `offset` on end.
  std::size_t name_end(std::size_t offset) const {
    while (offset < rest_.size()) {
      const jinja::Character next = jinja::character_at(rest_, offset);
      if (next.code != '_' && !jinja::is_letter(next.code) && !jinja::is_digit(next.code)) break;
      offset += next.size;
    }
    if (offset > jinja::max_name_bytes) fail("a name has more than {} bytes", jinja::max_name_bytes);
    return offset;
  }

  void read_word() {
    const char first = at(0);
    if (take("\"")) return add(Word::string, read_quoted());
    if (take("`")) {
      std::string text(advance(rest_.find('`')));
      if (!take("`")) fail("a string is not closed");
      std::erase(text, '\r');
      return add(Word::string, text);
    }
    if (is_ascii_digit(first) || ((first == '-' || first == '+' || first == '.') && is_ascii_digit(at(1)))) {
      const std::size_t end = name_end(1);
      return add(Word::number, advance(at(end) == '.' ? name_end(end + 1) : end));
    }
    if (first == '$') return add(Word::variable, advance(name_end(1)));
    if (first == '.' && name_end(1) > 1) return add(Word::field, advance(name_end(1)).substr(1));
    if (name_end(0) > 0) return add(Word::name, advance(name_end(0)));
    add(Word::mark, advance(rest_.starts_with(":=") ? 2 : 1));
  }

  std::string read_quoted() {
    std::string text;
    while (!take("\"")) {
      if (rest_.empty() || at(0) == '\n') fail("a string is not closed");
      text += take("\\") ? read_escape() : std::string(advance(1));
    }
    return text;
  }

  std::string read_escape() {
    constexpr std::string_view letters = R"(abfnrtv\")";
    constexpr std::string_view meanings = "\a\b\f\n\r\t\v\\\"";
    if (letters.find(at(0)) != std::string_view::npos) return {meanings[letters.find(advance(1))]};
    if (take("u")) return jinja::utf8(read_code(4, 16, 0x10FFFF));
    if (take("U")) return jinja::utf8(read_code(8, 16, 0x10FFFF));
    return {static_cast<char>(take("x") ? read_code(2, 16, 255) : read_code(3, 8, 255))};
  }

  char32_t read_code(std::size_t count, int base, std::uint32_t most) {
    const std::string_view digits = advance(count);
    std::uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr;
    if (static_cast<std::size_t>(end - digits.data()) != count || code > most || (code >= 0xD800 && code < 0xE000)) {
      fail("a string has a malformed escape");
    }
    return code;
  }

  std::string_view rest_;
  int& line_;
  bool attached_ = false;
  std::vector<Lexeme> lexemes_;
};

}  // namespace

std::vector<Lexeme> split(std::string_view source, int& line) {
  if (source.size() > jinja::max_template_bytes) fail("it has more than {} bytes", jinja::max_template_bytes);
  return Lexer(source, line).run();
}

}  // namespace snug::chat::go
