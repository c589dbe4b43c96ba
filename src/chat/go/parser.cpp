#include <algorithm>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "chat/go/functions.h"
#include "chat/go/lexer.h"
#include "chat/go/syntax.h"

namespace snug::chat::go {
namespace {

std::int64_t parse_integer(std::string_view text) {
  std::string_view digits = text.substr(text.front() == '-' || text.front() == '+' ? 1 : 0);
  const bool hex = digits.starts_with("0x");
  const int base = digits.starts_with('0') ? 8 : 10;
  if (hex) digits.remove_prefix(2);
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, hex ? 16 : base);
  if (error != std::errc() || end != digits.data() + digits.size()) fail("{} is not a whole number of 64 bits", text);
  return text.front() == '-' ? -number : number;
}

class Parser {
 public:
  Parser(std::string_view source, int& line) : lexemes_(split(source, line)), line_(line) {}

  Program run() {
    program_.main = list();
    if (take(Word::open)) unexpected();
    return std::move(program_);
  }

 private:
  const Lexeme& peek(std::size_t ahead = 0) const { return lexemes_[std::min(next_ + ahead, lexemes_.size() - 1)]; }
  bool is(std::size_t ahead, Word kind, std::string_view text) const {
    return peek(ahead).kind == kind && peek(ahead).text == text;
  }

  const Lexeme& advance() {
    const Lexeme& taken = peek();
    line_ = taken.line;
    ++next_;
    return taken;
  }

  bool take(Word kind, std::string_view text = {}) {
    if (peek().kind != kind || (!text.empty() && peek().text != text)) return false;
    advance();
    return true;
  }

  [[noreturn]] void unexpected() {
    const Lexeme& found = advance();
    if (found.kind == Word::end) fail("an {{{{ end }}}} is missing");
    fail("'{}' is unexpected", found.text);
  }

  void expect(Word kind, std::string_view text = {}) {
    if (!take(kind, text)) unexpected();
  }

  void expect_end() {
    expect(Word::open);
    expect(Word::name, "end");
    expect(Word::close);
  }

  Node make(Kind kind) const { return {.kind = kind, .line = line_}; }

  // Up to an `else`, an `end`, or the template's end.
  Node list() {
    Node node = make(Kind::list);
    while (peek().kind != Word::end) {
      if (peek().kind == Word::text) {
        node.children.push_back({.kind = Kind::text, .line = peek().line, .text = advance().text});
      } else if (is(1, Word::name, "else") || is(1, Word::name, "end")) {
        break;
      } else {
        expect(Word::open);
        node.children.push_back(statement());
      }
    }
    return node;
  }

  Node statement() {
    const jinja::Nesting nesting(depth_, jinja::max_syntax_nesting);
    if (take(Word::name, "if")) return block(Kind::if_);
    if (take(Word::name, "with")) return block(Kind::with);
    if (take(Word::name, "range")) return block(Kind::range);
    if (is(0, Word::name, "define") || is(0, Word::name, "template") || is(0, Word::name, "block")) return named();
    Node node = make(Kind::action);
    if (is(0, Word::name, "break") || is(0, Word::name, "continue")) {
      if (loops_ == 0) fail("{} is outside a range", advance().text);
      node.kind = advance().text == "break" ? Kind::break_ : Kind::continue_;
    } else {
      node.children.push_back(pipeline());
    }
    expect(Word::close);
    return node;
  }

  Node block(Kind kind) {
    const std::size_t outer = variables_.size();
    const int loops = loops_;
    Node node = make(kind);
    node.children.push_back(pipeline(kind == Kind::range));
    expect(Word::close);
    if (kind == Kind::range) ++loops_;
    node.children.push_back(list());
    loops_ = loops;
    if (!is(1, Word::name, "else")) {
      node.children.push_back(make(Kind::list));
      expect_end();
    } else if (next_ += 2; kind != Kind::range && is(0, Word::name, kind == Kind::if_ ? "if" : "with")) {
      Node otherwise = make(Kind::list);
      otherwise.children.push_back(statement());  // which shares this block's `end`
      node.children.push_back(std::move(otherwise));
    } else {
      expect(Word::close);
      node.children.push_back(list());
      expect_end();
    }
    variables_.resize(outer);
    return node;
  }

  // `define`, `template`, or `block`, which is both.
  Node named() {
    const std::string& keyword = advance().text;
    if (peek().kind != Word::string) unexpected();
    Node node = make(keyword == "define" ? Kind::list : Kind::call);
    node.text = advance().text;
    if (keyword != "define" && peek().kind != Word::close) node.children.push_back(pipeline());
    expect(Word::close);
    if (keyword == "template") return node;

    std::vector<std::string> outer = std::exchange(variables_, {"$"});
    const int loops = std::exchange(loops_, 0);
    if (!program_.defined.emplace(node.text, list()).second) fail("the template {} is defined twice", node.text);
    expect_end();
    variables_ = std::move(outer);
    loops_ = loops;
    return node;
  }

  Node pipeline(bool of_range = false) {
    Node node = make(Kind::pipeline);
    std::vector<std::string> names;
    const std::size_t sign = of_range && is(1, Word::mark, ",") && peek(2).kind == Word::variable ? 3 : 1;
    const bool declares = is(sign, Word::mark, ":=");
    if (peek().kind == Word::variable && (declares || is(sign, Word::mark, "="))) {
      for (std::size_t i = 0; i < sign; i += 2) names.push_back(peek(i).text);
      next_ += sign + 1;
    }
    do {
      node.children.push_back(command());
    } while (take(Word::mark, "|"));
    for (const std::string& name : names) node.slots.push_back(declares ? declare(name) : slot_of(name));
    return node;
  }

  std::size_t declare(const std::string& name) {
    if (variables_.size() == max_variables) fail("it has more than {} variables", max_variables);
    variables_.push_back(name);
    program_.slots = std::max(program_.slots, variables_.size());
    return variables_.size() - 1;
  }

  std::size_t slot_of(const std::string& name) const {
    const auto found = std::find(variables_.rbegin(), variables_.rend(), name);
    if (found == variables_.rend()) fail("the variable {} is not defined", name);
    return static_cast<std::size_t>(variables_.rend() - found) - 1;
  }

  Node command() {
    Node node = make(Kind::command);
    do {
      node.children.push_back(operand());
    } while (peek().kind != Word::close && !is(0, Word::mark, "|") && !is(0, Word::mark, ")"));
    return node;
  }

  Node operand() {
    Node node = make(Kind::dot);
    if (peek().kind == Word::field) {
      node.fields.push_back(advance().text);
    } else if (peek().kind == Word::variable) {
      node.kind = Kind::variable;
      node.number = static_cast<std::int64_t>(slot_of(advance().text));
    } else if (take(Word::mark, "(")) {
      const jinja::Nesting nesting(depth_, jinja::max_syntax_nesting);
      node = pipeline();
      expect(Word::mark, ")");
    } else {
      return take(Word::mark, ".") ? node : constant_or_function();
    }
    while (peek().kind == Word::field && peek().attached) node.fields.push_back(advance().text);
    return node;
  }

  Node constant_or_function() {
    const Word kind = peek().kind;
    if (kind != Word::string && kind != Word::number && kind != Word::name) unexpected();
    const std::string& text = advance().text;
    if (kind == Word::string) return {.kind = Kind::string, .line = line_, .text = text};
    if (kind == Word::number) return {.kind = Kind::integer, .line = line_, .number = parse_integer(text)};
    if (text == "true" || text == "false")
      return {.kind = Kind::boolean, .line = line_, .number = text == "true" ? 1 : 0};
    if (text == "nil") return make(Kind::nil);
    if (text != "and" && text != "or" && !is_function(text)) fail("there is no function {}", text);
    return {.kind = Kind::function, .line = line_, .text = text};
  }

  std::vector<Lexeme> lexemes_;
  int& line_;
  std::size_t next_ = 0;
  int depth_ = 0;
  int loops_ = 0;
  std::vector<std::string> variables_ = {"$"};
  Program program_;
};

}  // namespace

Program parse(std::string_view source, int& line) { return Parser(source, line).run(); }

}  // namespace snug::chat::go
