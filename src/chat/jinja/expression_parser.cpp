#include "chat/jinja/expression_parser.h"

#include <algorithm>

#include "base/error.h"
#include "chat/jinja/budget.h"

namespace snug::chat::jinja {
namespace {

int precedence_of(const Lexeme& lexeme) {
  const std::string& symbol = lexeme.text;
  if (lexeme.kind != Lexeme::Kind::symbol) return 0;
  if (symbol == "+" || symbol == "-") return 1;
  if (symbol == "~") return 2;
  if (symbol == "*" || symbol == "/" || symbol == "//" || symbol == "%") return 3;
  return symbol == "**" ? 4 : 0;
}

}  // namespace

void Node::add(Node child) {
  if (child.height >= max_depth) fail("it nests more than {} levels deep", max_depth);
  height = std::max(height, child.height + 1);
  children.push_back(std::move(child));
}

ExpressionParser::ExpressionParser(std::vector<Lexeme> lexemes, int& line)
    : lexemes_(std::move(lexemes)), line_(&line) {
  line = 1;
}

const Lexeme& ExpressionParser::peek(std::size_t ahead) const {
  return lexemes_[std::min(position_ + ahead, lexemes_.size() - 1)];
}

const Lexeme& ExpressionParser::next() {
  const Lexeme& lexeme = peek();
  *line_ = lexeme.line;
  ++position_;
  return lexeme;
}

bool ExpressionParser::at(std::string_view word, std::size_t ahead) const {
  const Lexeme& lexeme = peek(ahead);
  return (lexeme.kind == Kind::name || lexeme.kind == Kind::symbol) && lexeme.text == word;
}

bool ExpressionParser::accept(std::string_view word) {
  if (!at(word)) return false;
  next();
  return true;
}

void ExpressionParser::expect(std::string_view word) {
  if (!accept(word)) unexpected(fmt::format("'{}'", word));
}

const std::string& ExpressionParser::expect(Kind kind, std::string_view description) {
  if (peek().kind != kind) unexpected(description);
  return next().text;
}

void ExpressionParser::unexpected(std::string_view expected) { fail("expected {}, not '{}'", expected, next().text); }

Node ExpressionParser::make(Syntax syntax, std::string_view text) const {
  return {.syntax = syntax, .line = *line_, .text = std::string(text)};
}

Node ExpressionParser::wrap(Syntax syntax, std::string_view text, Node child) const {
  Node node = make(syntax, text);
  node.add(std::move(child));
  return node;
}

// Steps through a list with commas, which may end with one.
bool ExpressionParser::more_items(std::string_view closer, bool first) {
  if (!first && !at(closer) && !accept(",")) unexpected(fmt::format("',' or '{}'", closer));
  return !accept(closer);
}

Node ExpressionParser::tuple(Node (ExpressionParser::*item)()) {
  Node first = (this->*item)();
  if (!at(",")) return first;
  Node node = wrap(Syntax::tuple, "", std::move(first));
  while (accept(",") && !at(")") && !at("in") && peek().kind != Kind::tag_end) node.add((this->*item)());
  return node;
}

Node ExpressionParser::expression() {
  const Nesting nesting(depth_, max_syntax_nesting);
  Node node = disjunction();
  while (accept("if")) {
    Node conditional = wrap(Syntax::conditional, "", disjunction());
    conditional.add(std::move(node));
    conditional.add(accept("else") ? expression() : Node());
    node = std::move(conditional);
  }
  return node;
}

Node ExpressionParser::disjunction() {
  Node node = conjunction();
  while (accept("or")) {
    node = wrap(Syntax::logical, "or", std::move(node));
    node.add(conjunction());
  }
  return node;
}

Node ExpressionParser::conjunction() {
  Node node = negation();
  while (accept("and")) {
    node = wrap(Syntax::logical, "and", std::move(node));
    node.add(negation());
  }
  return node;
}

Node ExpressionParser::negation() {
  if (!accept("not")) return comparison();
  const Nesting nesting(depth_, max_syntax_nesting);
  return wrap(Syntax::unary, "not", negation());
}

Node ExpressionParser::comparison() {
  Node node = wrap(Syntax::comparison, "", binary(1));
  while (at("==") || at("!=") || at("<") || at("<=") || at(">") || at(">=") || at("in") || (at("not") && at("in", 1))) {
    std::string symbol = accept("not") ? "not " : "";
    symbol += next().text;
    node.add(wrap(Syntax::operand, symbol, binary(1)));
  }
  return std::move(node.children.size() == 1 ? node.children[0] : node);
}

Node ExpressionParser::binary(int precedence) {
  Node node = filters_and_tests(unary());
  for (int found = precedence_of(peek()); found >= precedence; found = precedence_of(peek())) {
    node = wrap(Syntax::binary, next().text, std::move(node));
    node.add(binary(found + 1));
  }
  return node;
}

Node ExpressionParser::unary() {
  if (!at("-") && !at("+")) return postfix(primary());
  const Nesting nesting(depth_, max_syntax_nesting);
  const std::string& sign = next().text;
  return wrap(Syntax::unary, sign, unary());
}

Node ExpressionParser::primary() {
  if (accept("true") || accept("True")) return make(Syntax::boolean, "true");
  if (accept("false") || accept("False")) return make(Syntax::boolean, "false");
  if (accept("none") || accept("None")) return make(Syntax::none);
  if (peek().kind == Kind::name) return make(Syntax::name, next().text);
  if (peek().kind == Kind::integer) return make(Syntax::integer, next().text);
  if (peek().kind == Kind::real) return make(Syntax::real, next().text);
  if (peek().kind != Kind::string) return brackets();
  Node node = make(Syntax::string, next().text);
  while (peek().kind == Kind::string) node.text += next().text;
  return node;
}

Node ExpressionParser::brackets() {
  if (accept("(")) {
    Node node = at(")") ? make(Syntax::tuple) : tuple();
    expect(")");
    return node;
  }
  if (!at("[") && !at("{")) unexpected("an expression");
  const bool list = next().text == "[";
  Node node = make(list ? Syntax::list : Syntax::dict);
  while (more_items(list ? "]" : "}", node.children.empty())) {
    node.add(expression());
    if (list) continue;
    expect(":");
    node.add(expression());
  }
  return node;
}

Node ExpressionParser::postfix(Node node) {
  while (true) {
    if (accept("[")) {
      node = subscript(std::move(node));
    } else if (at("(")) {
      node = wrap(Syntax::call, "", std::move(node));
      add_arguments(node);
    } else if (!accept(".")) {
      return node;
    } else if (peek().kind == Kind::integer) {
      node = wrap(Syntax::subscript, "", std::move(node));
      node.add(primary());
    } else {
      node = wrap(Syntax::attribute, expect(Kind::name, "an attribute's name"), std::move(node));
    }
  }
}

Node ExpressionParser::subscript(Node object) {
  Node node = wrap(Syntax::subscript, "", std::move(object));
  node.add(at(":") ? Node() : expression());
  if (accept(":")) {
    node.syntax = Syntax::slice;
    node.add(at(":") || at("]") ? Node() : expression());
    node.add(accept(":") && !at("]") ? expression() : Node());
  }
  expect("]");
  return node;
}

void ExpressionParser::add_arguments(Node& call) {
  expect("(");
  for (bool first = true; more_items(")", first); first = false) {
    if (peek().kind == Kind::name && at("=", 1)) {
      const std::string& name = next().text;
      next();
      call.add(wrap(Syntax::keyword, name, expression()));
    } else if (call.children.back().is(Syntax::keyword)) {
      unexpected("a named argument");
    } else {
      call.add(expression());
    }
  }
}

Node ExpressionParser::filters_and_tests(Node node) {
  while (at("|") || at("is")) node = next().text == "|" ? filter(std::move(node)) : test(std::move(node));
  return node;
}

Node ExpressionParser::filter(Node input) {
  Node node = wrap(Syntax::filter, expect(Kind::name, "a filter's name"), std::move(input));
  if (at("(")) add_arguments(node);
  return node;
}

Node ExpressionParser::test(Node input) {
  const bool negated = accept("not");
  Node node = wrap(Syntax::test, expect(Kind::name, "a test's name"), std::move(input));
  const bool operand = (peek().kind != Kind::symbol && peek().kind != Kind::tag_end) || at("[") || at("{");
  if (at("(")) {
    add_arguments(node);
  } else if (operand && !at("else") && !at("or") && !at("and")) {
    node.add(postfix(primary()));
  }
  if (negated) return wrap(Syntax::unary, "not", std::move(node));
  return node;
}

}  // namespace snug::chat::jinja
