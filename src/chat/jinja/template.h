// Jinja, as `transformers` sets it up for chat templates, with trust tracked and every cost bounded.
#pragma once

#include <chrono>

#include "chat/jinja/syntax.h"
#include "chat/jinja/value.h"

namespace snug::chat::jinja {

// A message can quote the template or the conversation, and goes to a terminal.
std::string one_plain_line(std::string_view message);

// Immutable, and so thread-safe. Every fault is an Error that gives the template's line.
class Template {
 public:
  explicit Template(std::string_view source);

  // The limits grow with the context. The template's own text is trusted; the context's keeps the trust it has.
  Text render(const Dict& context, std::chrono::system_clock::time_point now) const;
  Text render(const Dict& context, std::chrono::system_clock::time_point now, const Limits& limits) const;

 private:
  Node root_;
};

}  // namespace snug::chat::jinja
