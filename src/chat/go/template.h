// Go's text/template as Ollama uses it to lay out a conversation, with the trust and the bounds of the Jinja engine.
#pragma once

#include <span>

#include "chat/go/functions.h"
#include "chat/go/syntax.h"

namespace snug::chat::go {

struct Turn {
  jinja::Text role;
  jinja::Text content;
};

// Immutable, and so thread-safe. Every fault is an Error that gives the template's line.
class Template {
 public:
  explicit Template(std::string_view source);

  jinja::Text render(std::span<const Turn> turns, Time now) const;

 private:
  Program program_;
  bool takes_messages_ = false;  // or else it is run for each exchange, with .System, .Prompt and .Response
  Node last_exchange_;           // the template up to its .Response
};

}  // namespace snug::chat::go
