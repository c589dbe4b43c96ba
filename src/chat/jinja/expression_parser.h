// Jinja's expressions, by recursive descent.
#pragma once

#include "chat/jinja/lexer.h"
#include "chat/jinja/syntax.h"

namespace snug::chat::jinja {

class ExpressionParser {
 public:
  ExpressionParser(std::vector<Lexeme> lexemes, int& line);

 protected:
  using Kind = Lexeme::Kind;

  const Lexeme& peek(std::size_t ahead = 0) const;
  const Lexeme& next();
  bool at(std::string_view word, std::size_t ahead = 0) const;  // a name or a symbol
  bool accept(std::string_view word);
  void expect(std::string_view word);
  const std::string& expect(Kind kind, std::string_view description);
  [[noreturn]] void unexpected(std::string_view expected);
  Node make(Syntax syntax, std::string_view text = {}) const;
  Node wrap(Syntax syntax, std::string_view text, Node child) const;
  int& depth() { return depth_; }

  Node expression();
  Node disjunction();  // an expression without `if`
  Node primary();
  Node tuple(Node (ExpressionParser::*item)() = &ExpressionParser::expression);  // one item, unless there is a comma
  Node filter(Node input);
  bool more_items(std::string_view closer, bool first);

 private:
  Node conjunction();
  Node negation();
  Node comparison();
  Node binary(int precedence);
  Node unary();
  Node postfix(Node node);
  Node subscript(Node object);
  Node filters_and_tests(Node node);
  Node test(Node input);
  Node brackets();
  void add_arguments(Node& call);

  std::vector<Lexeme> lexemes_;
  std::size_t position_ = 0;
  int* line_;
  int depth_ = 0;
};

}  // namespace snug::chat::jinja
