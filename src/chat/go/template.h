// Go's text/template as Ollama uses it to lay out a conversation, with the trust and the bounds of the Jinja engine.
#pragma once

#include "chat/go/functions.h"
#include "chat/go/syntax.h"
#include "chat/turns.h"

namespace snug::chat::go {

// Immutable, and so thread-safe. Every fault is an Error that gives the template's line.
class Template {
 public:
  explicit Template(std::string_view source);

  bool mentions(std::string_view field) const;  // given in lower case

  jinja::Text render(const Turns& turns, Time now) const;
  jinja::Text render_insert(std::string_view prefix, std::string_view suffix, Time now) const;

 private:
  template <typename Run>
  jinja::Text within_limits(std::size_t input_bytes, Time now, Run run) const;

  Program program_;
  bool takes_messages_ = false;  // or else it is run for each exchange, with .System, .Prompt and .Response
  Node last_exchange_;           // the template up to its .Response
};

}  // namespace snug::chat::go
