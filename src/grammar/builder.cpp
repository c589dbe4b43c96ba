#include "grammar/builder.h"

#include <map>

#include "base/error.h"
#include "base/strings.h"
#include "grammar/characters.h"
#include "grammar/grammar.h"
#include "grammar/schema.h"
#include "text/unicode.h"

namespace snug::grammar {
namespace {

constexpr std::size_t max_marker_bytes = 1024;
constexpr std::size_t max_warnings = 32;

// How much of a marker a text ends with: a state of Aho and Corasick's automaton.
struct Progress {
  std::map<char32_t, std::size_t> next;  // any other character leads to the first state
  bool found = false;
};

std::vector<Progress> search_for(std::span<const std::string> markers) {
  std::vector<Progress> states(1);
  std::size_t bytes = 0;
  for (const std::string& marker : markers) {
    bytes += marker.size();
    if (bytes > max_marker_bytes) fail(Failure::usage, "a grammar's markers are over {} bytes", max_marker_bytes);
    std::size_t at = 0;
    for (const char32_t code : decoded(marker)) {
      at = states[at].next.try_emplace(code, states.size()).first->second;
      if (at == states.size()) states.emplace_back();
    }
    states[at].found = at != 0;
  }
  // Each state goes on as the longest one that it ends with does, which is shorter and so complete already.
  std::vector<std::pair<std::size_t, std::size_t>> queue;
  for (const auto& [code, state] : states[0].next) queue.emplace_back(state, 0);
  for (std::size_t i = 0; i < queue.size(); ++i) {
    Progress& state = states[queue[i].first];
    const Progress& suffix = states[queue[i].second];
    for (const auto& [code, next] : state.next) {
      queue.emplace_back(next, suffix.next.contains(code) ? suffix.next.at(code) : 0);
    }
    state.next.insert(suffix.next.begin(), suffix.next.end());
    state.found |= suffix.found;
  }
  return states;
}

std::string text_before(Builder& builder, std::span<const std::string> markers, bool ends_with_marker) {
  const std::vector<Progress> states = search_for(markers);
  std::vector<std::string> names;
  names.reserve(states.size());
  for (const Progress& state : states) names.push_back(state.found ? "" : builder.declare("text"));
  for (std::size_t i = 0; i < states.size(); ++i) {
    if (states[i].found) continue;
    std::string ways;
    Characters special;
    for (const auto& [code, next] : states[i].next) {
      special.push_back({code, code});
      if (ends_with_marker || !states[next].found)
        ways += fmt::format("{} {} | ", literal(text::to_utf8(code)), names[next]);
    }
    ways += fmt::format("{} {}", class_of(all_but(special)), names[0]);
    builder.define(names[i], ends_with_marker ? ways : ways + " | \"\"");
  }
  return names[0];
}

}  // namespace

void check(std::string_view gbnf, const text::Tokenizer* tokenizer) {
  TokenNames names;
  if (tokenizer != nullptr) {
    names.count = static_cast<Token>(tokenizer->size());
    names.find = [&](std::string_view spelling) {
      const text::Segment segment{std::string(spelling), true};
      const std::vector<Token> tokens = tokenizer->encode({&segment, 1});
      return tokens.size() == 1 ? std::optional(tokens[0]) : std::nullopt;
    };
  }
  parse(gbnf, names);
}

std::string literal(std::string_view text) {
  std::string term = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') term += '\\';
    term += static_cast<unsigned char>(c) < ' ' ? fmt::format("\\x{:02X}", static_cast<int>(c)) : std::string(1, c);
  }
  return term + '"';
}

std::string token(Token id) { return fmt::format("<[{}]>", id); }

std::string Builder::declare(std::string_view hint) {
  std::string name;
  for (const char c : hint.substr(0, 24)) name += (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ? c : '-';
  return fmt::format("{}-{}", name, ++count_);
}

void Builder::define(std::string_view name, std::string_view expression) {
  append(fmt::format("{} ::= {}\n", name, expression));
}

void Builder::append(std::string_view rules) {
  if (rules_.size() + rules.size() > max_gbnf_bytes) {
    fail(Failure::usage, "the grammar or schema is too large: the limit is {} bytes of GBNF", max_gbnf_bytes);
  }
  rules_ += rules;
}

std::string Builder::rule(std::string_view hint, std::string_view expression) {
  const auto [known, added] = names_.try_emplace(std::string(expression));
  if (added) define(known->second = declare(hint), expression);
  return known->second;
}

void Builder::warn(std::string warning) {
  if (warnings_.size() < max_warnings && std::ranges::find(warnings_, warning) == warnings_.end()) {
    warnings_.push_back(std::move(warning));
  }
}

std::string Builder::schema(const json::Value& schema) { return add_schema(*this, schema); }

std::string Builder::space() { return rule("space", R"((" " | "\n" [ \t]{0,40})?)"); }

std::string Builder::embed(std::string_view gbnf) {
  gbnf = without_byte_order_mark(gbnf);
  std::vector<std::size_t> name_offsets;
  parse(gbnf, {}, &name_offsets);
  const std::string prefix = declare("own") + '-';
  std::size_t done = 0;
  for (const std::size_t offset : name_offsets) {
    append(gbnf.substr(done, offset - done));
    append(prefix);
    done = offset;
  }
  append(gbnf.substr(done));
  append("\n");
  return prefix + "root";
}

std::string Builder::text_without(std::span<const std::string> markers) { return text_before(*this, markers, false); }

std::string Builder::text_through(std::string_view marker) {
  const std::string only(marker);
  return marker.empty() ? literal("") : text_before(*this, {&only, 1}, true);
}

std::string Builder::finish(std::string_view expression) const {
  std::string gbnf = fmt::format("root ::= {}\n{}", expression, rules_);
  parse(gbnf);  // so that a grammar over a limit is refused before any model is asked
  return gbnf;
}

Converted from_schema(const json::Value& schema) {
  Builder builder;
  const std::string value = builder.schema(schema);
  return {builder.finish(value), builder.warnings()};
}

}  // namespace snug::grammar
