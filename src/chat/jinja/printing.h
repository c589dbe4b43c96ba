// Values as text, the way Python writes them. An escape is as trusted as the character it stands for.
#pragma once

#include <optional>

#include "chat/jinja/value.h"

namespace snug::chat::jinja {

Value to_string(const Value& value);  // str()
Text to_repr(const Value& value);
Value to_markup(const Value& value);  // escaped for HTML, unless it is markup already

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<Text> indent;
  Text item_separator;
  Text key_separator;
};

Text to_json(const Value& value, const JsonStyle& style);

}  // namespace snug::chat::jinja
