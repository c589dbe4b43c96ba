// The grammar of all that a model writes, when a request demands a call or a form of answer.
#pragma once

#include "chat/formats.h"
#include "chat/output_parser.h"
#include "grammar/builder.h"

namespace snug::chat {

struct Demand {
  Opening opening = Opening::turn;
  bool may_reason = true;
  bool leading_space = false;   // the tokenizer may put one first
  std::span<const Tool> tools;  // that may be called
  bool one_call = false;
  const json::Value* schema = nullptr;  // of a text. With neither of these two, only calls will do
  std::string_view gbnf;
};

grammar::Converted answer_grammar(const Dialect& dialect, const Demand& demand);

}  // namespace snug::chat
