#include "grammar/grammar.h"

#include <charconv>
#include <map>

#include "base/error.h"
#include "base/strings.h"
#include "grammar/characters.h"
#include "grammar/network.h"
#include "text/unicode.h"

namespace snug::grammar {
namespace {

using Kind = Node::Kind;

bool is_alphanumeric(char c) { return is_ascii_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_in_name(char c) { return is_alphanumeric(c) || c == '-' || c == '_'; }

// Line ends are white space like any other: a rule ends where the next one's name and "::=" stand.
class Parser {
 public:
  Parser(std::string_view text, const TokenNames& tokens, std::vector<std::size_t>* name_offsets)
      : text_(text), rest_(without_byte_order_mark(text)), tokens_(&tokens), name_offsets_(name_offsets) {}

  Grammar parse() {
    for (skip_space(); !rest_.empty();) {
      if (!at_definition()) refuse_here("a rule, as in `root ::= \"yes\" | \"no\"`,");
      Rule& rule = read_rule();
      skip_space();
      take("::=");
      network_.define(rule.node, read_choice(0));
      rule.defined = true;
    }
    for (const auto& [name, rule] : rules_) {
      if (rule.defined) continue;
      rest_ = text_.substr(name.data() - text_.data());
      refuse(fmt::format("the rule {:?} is not defined", name.substr(0, 80)));
    }
    const auto root = rules_.find("root");
    if (root == rules_.end()) fail(Failure::usage, "the grammar has no rule named root");
    return network_.finish(root->second.node);
  }

 private:
  struct Rule {
    std::uint32_t node = 0;
    bool defined = false;
  };

  [[noreturn]] void refuse(std::string_view cause) const {
    fail(Failure::usage, "line {} of the grammar: {}", 1 + std::count(text_.data(), rest_.data(), '\n'), cause);
  }

  [[noreturn]] void refuse_here(std::string_view expected) const {
    if (rest_.empty()) refuse(fmt::format("{} is missing at the end", expected));
    const std::string_view line = rest_.substr(0, std::min<std::size_t>(rest_.find_first_of("\r\n", 1), 24));
    refuse(fmt::format("{} is expected at {:?}", expected, line));
  }

  bool take(std::string_view word) {
    if (!rest_.starts_with(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  void expect(std::string_view word) {
    if (!take(word)) refuse_here(fmt::format("`{}`", word));
  }

  std::string_view take_while(bool (*belongs)(char)) {
    const std::string_view word = rest_.substr(0, std::ranges::find_if_not(rest_, belongs) - rest_.begin());
    rest_.remove_prefix(word.size());
    return word;
  }

  void skip_space() {
    for (;;) {
      take_while(is_blank);
      if (!take("#")) return;
      take_while([](char c) { return c != '\r' && c != '\n'; });
    }
  }

  bool at_definition() {
    const std::string_view start = rest_;
    const bool named = !take_while(is_in_name).empty();
    skip_space();
    return std::exchange(rest_, start).starts_with("::=") && named;
  }

  Rule& read_rule() {
    if (name_offsets_ != nullptr) name_offsets_->push_back(rest_.data() - text_.data());
    const auto [entry, added] = rules_.try_emplace(take_while(is_in_name));
    if (added) entry->second.node = network_.add(Kind::empty).first;
    return entry->second;
  }

  Piece read_choice(int depth) {
    if (depth > max_brackets) refuse(fmt::format("brackets are nested more than {} deep", max_brackets));
    std::vector<Piece> ways = {read_sequence(depth)};
    while (take("|")) ways.push_back(read_sequence(depth));
    return network_.choice(ways);
  }

  Piece read_sequence(int depth) {
    std::optional<Piece> all;
    for (skip_space(); !rest_.empty() && rest_[0] != '|' && rest_[0] != ')' && !at_definition();) {
      all = network_.sequence(all, read_repetitions(read_term(depth)));
    }
    return all ? *all : network_.add(Kind::empty);
  }

  Piece read_term(int depth) {
    if (rest_[0] == '"') return read_literal();
    if (rest_[0] == '[') return read_class();
    if (rest_[0] == '<' || rest_[0] == '!') return read_tokens();
    if (is_in_name(rest_[0])) return network_.add(Kind::call, read_rule().node);
    if (take(".")) return network_.one_of(all_but({}));
    if (!take("(")) refuse_here("a \"text\", a [class], a <token>, a rule's name or a bracket");
    const Piece inner = read_choice(depth + 1);
    expect(")");
    return inner;
  }

  Piece read_repetitions(Piece piece) {
    for (skip_space();; skip_space()) {
      if (take("*")) {
        piece = network_.repeated(piece, 0, unbounded);
      } else if (take("+")) {
        piece = network_.repeated(piece, 1, unbounded);
      } else if (take("?")) {
        piece = network_.repeated(piece, 0, 1);
      } else if (take("{")) {
        const std::optional<std::uint32_t> least = read_number();
        if (!least) refuse_here("a count");
        const std::uint32_t most = take(",") ? read_number().value_or(unbounded) : *least;
        if (most < *least) refuse(fmt::format("the counts {{{},{}}} are in the wrong order", *least, most));
        expect("}");
        piece = network_.repeated(piece, *least, most);
      } else {
        return piece;
      }
    }
  }

  std::optional<std::uint32_t> read_number() {
    skip_space();
    const std::string_view digits = take_while(is_ascii_digit);
    if (digits.empty()) return std::nullopt;
    std::uint32_t number = unbounded;
    std::from_chars(digits.data(), digits.data() + digits.size(), number);
    if (number > max_count) refuse(fmt::format("a number is over the limit of {}", max_count));
    skip_space();
    return number;
  }

  // Whether the text or class that began at `start` goes on.
  bool before(std::string_view end, std::string_view start) {
    if (!rest_.empty()) return !take(end);
    rest_ = start;
    refuse(fmt::format("the closing {} is missing", end));
  }

  Piece read_literal() {
    const std::string_view start = std::exchange(rest_, rest_.substr(1));
    std::optional<Piece> all;
    while (before("\"", start)) {
      const char32_t code = read_character();
      if (code >= 0xD800 && code <= 0xDFFF) refuse("a surrogate is no character: write \\U and eight digits");
      all = network_.sequence(all, network_.spelled({code, code}));
    }
    return all ? *all : network_.add(Kind::empty);
  }

  Piece read_class() {
    const std::string_view start = std::exchange(rest_, rest_.substr(1));
    const bool negated = take("^");
    Characters ranges;
    while (before("]", start)) {
      const char32_t first = read_character();
      const char32_t last = rest_.size() > 1 && rest_[1] != ']' && take("-") ? read_character() : first;
      if (last < first)
        refuse(fmt::format("the range {:?} is in the wrong order", text::to_utf8(first) + '-' + text::to_utf8(last)));
      ranges.push_back({first, last});
    }
    return network_.one_of(negated ? all_but(ranges) : without(ranges, {}));
  }

  char32_t read_character() {
    if (take("\\x")) return read_hex(2);
    if (take("\\u")) return read_hex(4);
    if (take("\\U")) return read_hex(8);
    if (take("\\n")) return '\n';
    if (take("\\r")) return '\r';
    if (take("\\t")) return '\t';
    if (take("\\") && (rest_.empty() || is_alphanumeric(rest_[0]))) {
      refuse(fmt::format("there is no escape \\{}", rest_.substr(0, 1)));
    }
    const text::Character character = text::first_character(rest_);
    if (!character.valid()) refuse("the text is not UTF-8");
    rest_.remove_prefix(character.size);
    return static_cast<char32_t>(character.code);
  }

  char32_t read_hex(std::size_t size) {
    const std::string_view digits = rest_.substr(0, size);
    std::uint32_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
    if (end - digits.data() != static_cast<int>(size)) refuse_here(fmt::format("a number of {} hex digits", size));
    if (code > last_character) refuse(fmt::format("\\U{} is no character", digits));
    rest_.remove_prefix(size);
    return code;
  }

  Piece read_tokens() {
    TokenSet set{.negated = take("!")};
    if (take("<[")) {
      do {
        const Token first = read_token_number();
        set.ranges.emplace_back(first, take("-") ? read_token_number() : first);
        if (set.ranges.back().second < first) refuse("a range of tokens is in the wrong order");
      } while (take(","));
      expect("]>");
      std::ranges::sort(set.ranges);
      for (std::size_t i = 1; i < set.ranges.size(); ++i) {
        set.ranges[i].second = std::max(set.ranges[i].second, set.ranges[i - 1].second);
      }
    } else {
      const std::size_t end = rest_.find('>');
      if (!rest_.starts_with('<') || end == std::string_view::npos) refuse_here("a token, as in <think> or <[12]>,");
      const std::string_view spelling = rest_.substr(0, end + 1);
      const std::optional<Token> token = tokens_->find(spelling);
      if (!token) refuse(fmt::format("the model has no token {:?}", spelling.substr(0, 80)));
      take(spelling);
      set.ranges.emplace_back(*token, *token);
    }
    return network_.tokens(std::move(set));
  }

  Token read_token_number() {
    const std::optional<std::uint32_t> number = read_number();
    if (!number) refuse_here("a token's number");
    const auto token = static_cast<Token>(*number);
    if (token >= tokens_->count) refuse(fmt::format("there is no token {}: the model has {}", token, tokens_->count));
    return token;
  }

  std::string_view text_;
  std::string_view rest_;
  const TokenNames* tokens_;
  std::vector<std::size_t>* name_offsets_;
  std::map<std::string_view, Rule> rules_;  // each key is the name's first use
  Network network_;
};

template <typename T>
Bytes bytes_of(const std::vector<T>& items) {
  return items.capacity() * sizeof(T);
}

}  // namespace

Bytes Grammar::size() const {
  Bytes total = sizeof(Grammar) + bytes_of(nodes) + bytes_of(byte_sets) + bytes_of(token_sets) + bytes_of(repeats);
  for (const TokenSet& set : token_sets) total += bytes_of(set.ranges);
  return total;
}

Grammar parse(std::string_view gbnf, const TokenNames& tokens, std::vector<std::size_t>* name_offsets) {
  if (gbnf.size() > max_gbnf_bytes) {
    fail(Failure::usage, "the grammar has {} bytes; the limit is {}", gbnf.size(), max_gbnf_bytes);
  }
  return Parser(gbnf, tokens, name_offsets).parse();
}

}  // namespace snug::grammar
