// Writes GBNF: from a JSON schema, or composed of parts. docs/features.md describes both languages.
#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "base/token.h"
#include "json/value.h"
#include "text/tokenizer.h"

namespace snug::grammar {

// Throws Failure::usage with the line and the cause. With a tokenizer it also checks the tokens that the grammar names.
void check(std::string_view gbnf, const text::Tokenizer* tokenizer = nullptr);

// These, and a Builder's functions, return one term of GBNF. Join terms with " ", " | ", brackets, "?", "*" and "+".
std::string literal(std::string_view text);
std::string token(Token id);  // the only way to allow a control token

// Every function throws Failure::usage for bad input and past a limit.
class Builder {
 public:
  // Names an expression. The name starts with `hint`, and is new unless the same expression has one already.
  std::string rule(std::string_view hint, std::string_view expression);

  // A JSON value, with no white space around it. Each schema's `$ref`s are its own.
  std::string schema(const json::Value& schema);

  // As much white space as a schema allows between two parts of a value. It may be none.
  std::string space();

  // A whole grammar, whose rules cannot clash with others.
  std::string embed(std::string_view gbnf);

  // Any text, perhaps none, that holds none of the markers.
  std::string text_without(std::span<const std::string> markers);

  // Any text up to and including the marker's first occurrence.
  std::string text_through(std::string_view marker);

  // The grammar whose root is this expression.
  std::string finish(std::string_view expression) const;

  // Each names a keyword of a schema that is not enforced.
  const std::vector<std::string>& warnings() const { return warnings_; }

  // For a rule that refers to itself: take a name, and define it later.
  std::string declare(std::string_view hint);
  void define(std::string_view name, std::string_view expression);

  void warn(std::string warning);

 private:
  void append(std::string_view rules);

  std::string rules_;
  std::size_t count_ = 0;
  std::unordered_map<std::string, std::string> names_;  // by expression
  std::vector<std::string> warnings_;
};

struct Converted {
  std::string gbnf;
  std::vector<std::string> warnings;
};

// The grammar of an answer that is one value of the schema.
Converted from_schema(const json::Value& schema);

}  // namespace snug::grammar
