// The common forms of Python's string formatting. Any other is an error.
#pragma once

#include "chat/jinja/builtins.h"

namespace snug::chat::jinja {

// pattern % operand: %s, %r, %d, %x, %f, %e and %g, with flags, width, precision and (name).
Text percent_format(const Text& pattern, const Value& operand);

// pattern.format(arguments): {}, {0} and {name}.
Text brace_format(const Text& pattern, const Arguments& arguments);

}  // namespace snug::chat::jinja
