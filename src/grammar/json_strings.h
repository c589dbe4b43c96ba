// JSON strings as GBNF: by length, by regular expression, by format.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "grammar/builder.h"
#include "grammar/grammar.h"

namespace snug::grammar {

struct Counts {
  std::uint32_t least = 0;
  std::uint32_t most = unbounded;
};

// `term` is one term.
std::string repeated(std::string_view term, Counts counts);

// The expressions below include the quotes. Lengths are in characters, however they are escaped.
std::string any_string(Builder& builder, Counts length = {});

std::string string_other_than(Builder& builder, std::span<const std::string_view> unwanted);

struct Matching {
  std::string expression;
  bool keeps_length = false;
};

// Nothing if the pattern needs more than a grammar has, such as a look ahead, or is no regular expression.
std::optional<Matching> string_matching(Builder& builder, std::string_view pattern, Counts length);

std::optional<std::string_view> pattern_of_format(std::string_view format);

}  // namespace snug::grammar
