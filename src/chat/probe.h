// Finds out how a template's model writes calls and reasoning, by running the template on a made-up call.
#pragma once

#include "chat/formats.h"
#include "chat/layout.h"

namespace snug::chat {

struct Findings {
  Dialect dialect;  // without its control tokens
  Habits habits;
};

Findings probe(const Layout& layout);

}  // namespace snug::chat
