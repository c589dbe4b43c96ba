// Jinja's tags.
#include <algorithm>
#include <utility>

#include "base/error.h"
#include "chat/jinja/budget.h"
#include "chat/jinja/expression_parser.h"

namespace snug::chat::jinja {
namespace {

void check_target(const Node& target) {
  if (target.is(Syntax::name)) return;
  if (!target.is(Syntax::tuple)) fail("only names can be assigned to");
  for (const Node& part : target.children) check_target(part);
}

class StatementParser : ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Stops at the name of one of the closing tags; the last is the one to ask for. With none, reads to the end.
  Node block(std::initializer_list<std::string_view> closers) {
    const Nesting nesting(depth(), max_syntax_nesting);
    Node node = make(Syntax::block);
    const int opened = node.line;
    while (peek().kind != Kind::end) {
      const Lexeme& lexeme = next();
      if (lexeme.kind == Kind::data) {
        node.add(make(Syntax::data, lexeme.text));
        continue;
      }
      const bool print = lexeme.kind == Kind::print_begin;
      if (!print && std::any_of(closers.begin(), closers.end(), [&](auto word) { return at(word); })) return node;
      node.add(print ? wrap(Syntax::print, "", tuple()) : statement());
      expect(Kind::tag_end, print ? "'}}'" : "'%}'");
    }
    if (closers.size() > 0) fail("the block from line {} has no '{}'", opened, *std::prev(closers.end()));
    return node;
  }

 private:
  Node statement() {
    const std::string& tag = expect(Kind::name, "a tag's name");
    if (tag == "if") return branch();
    if (tag == "for") return loop();
    if (tag == "set") return assignment();
    if (tag == "macro") return macro();
    if (tag == "call") return call_block();
    if (tag == "with") return with();
    if (tag == "filter") return wrap(Syntax::print, "", filtered_capture("endfilter", true));
    if (tag == "generation") return wrap(Syntax::with, "", sealed_body("endgeneration"));
    if (tag != "break" && tag != "continue") fail("unexpected tag '{}'", tag);
    if (!in_loop_) fail("'{}' is not directly inside a loop", tag);
    return make(tag == "break" ? Syntax::break_loop : Syntax::continue_loop);
  }

  Node body(std::initializer_list<std::string_view> closers) {
    accept(":");
    expect(Kind::tag_end, "'%}'");
    return block(closers);
  }

  // One that `break` and `continue` cannot leave.
  Node sealed_body(std::string_view closer) {
    const bool was_in_loop = std::exchange(in_loop_, false);
    Node node = body({closer});
    in_loop_ = was_in_loop;
    next();
    return node;
  }

  Node branch() {
    Node node = make(Syntax::branch);
    do {
      node.add(tuple(&StatementParser::disjunction));
      node.add(body({"elif", "else", "endif"}));
    } while (accept("elif"));
    if (accept("else")) {
      node.add({});
      node.add(body({"endif"}));
    }
    next();
    return node;
  }

  Node target() {
    Node node = tuple(&StatementParser::primary);
    check_target(node);
    return node;
  }

  Node loop() {
    Node node = wrap(Syntax::loop, "", target());
    expect("in");
    node.add(tuple(&StatementParser::disjunction));
    node.add(accept("if") ? expression() : Node());
    if (accept("recursive")) node.text = "recursive";
    const bool was_in_loop = std::exchange(in_loop_, true);
    node.add(body({"else", "endfor"}));
    in_loop_ = was_in_loop;
    node.add(accept("else") ? body({"endfor"}) : Node());
    next();
    return node;
  }

  Node assignment() {
    Node node = wrap(Syntax::assign, "", target());
    if (accept(".")) {
      Node object = std::move(node.children[0]);
      node = wrap(Syntax::assign, "", wrap(Syntax::attribute, expect(Kind::name, "a name"), std::move(object)));
    }
    node.add(accept("=") ? tuple() : filtered_capture("endset", accept("|")));
    return node;
  }

  // The filters come first in the source, so the block is grafted in as their innermost input afterwards.
  Node filtered_capture(std::string_view closer, bool filtered) {
    std::vector<Node> filters;
    for (; filtered; filtered = accept("|")) filters.push_back(filter({}));
    Node node = wrap(Syntax::capture, "", sealed_body(closer));
    for (Node& applied : filters) node = with_first_child(std::move(applied), std::move(node));
    return node;
  }

  static Node with_first_child(Node node, Node child) {
    node.add(std::move(child));
    node.children.front() = std::move(node.children.back());
    node.children.pop_back();
    return node;
  }

  Node signature(std::string_view name) {
    Node node = wrap(Syntax::macro, name, {});
    if (!accept("(")) return node;
    for (bool first = true; more_items(")", first); first = false) {
      const std::string& parameter = expect(Kind::name, "a parameter's name");
      node.add(wrap(Syntax::keyword, parameter, accept("=") ? expression() : Node()));
    }
    return node;
  }

  Node macro() {
    const std::string& name = expect(Kind::name, "a macro's name");
    Node node = wrap(Syntax::assign, "", make(Syntax::name, name));
    Node definition = signature(name);
    node.add(with_first_child(std::move(definition), sealed_body("endmacro")));
    return node;
  }

  Node call_block() {
    Node caller = signature("caller");
    Node call = expression();
    if (!call.is(Syntax::call)) fail("'call' needs a call");
    call.add(wrap(Syntax::keyword, "caller", with_first_child(std::move(caller), sealed_body("endcall"))));
    return wrap(Syntax::print, "", std::move(call));
  }

  Node with() {
    Node node = wrap(Syntax::with, "", {});
    for (bool first = true; peek().kind != Kind::tag_end; first = false) {
      if (!first) expect(",");
      node.add(target());
      expect("=");
      node.add(expression());
    }
    node = with_first_child(std::move(node), body({"endwith"}));
    next();
    return node;
  }

  bool in_loop_ = false;
};

}  // namespace

Node parse(std::string_view source, int& line) { return StatementParser(lex(source, line), line).block({}); }

}  // namespace snug::chat::jinja
