#include "chat/call_reader.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/error.h"
#include "base/strings.h"
#include "chat/tool_schema.h"

namespace snug::chat {
namespace {

[[noreturn]] void malformed() { fail("the call is malformed"); }

void require(bool condition) {
  if (!condition) malformed();
}

class Cursor {
 public:
  explicit Cursor(std::string_view text) : rest_(text) {}

  std::string_view rest() const { return rest_; }
  bool at_end() { return skip(blanks).empty(); }

  std::string_view skip(std::string_view bytes) {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(bytes), rest_.size()));
    return rest_;
  }

  // Allows blanks before the marker, and does not ask for those around it.
  bool take(std::string_view marker) {
    marker = trimmed(marker);
    if (marker.empty()) return true;
    if (!skip(blanks).starts_with(marker)) return false;
    advance(marker.size());
    return true;
  }

  std::string_view take_through(std::string_view marker) {
    const std::size_t at = rest_.find(marker);
    require(at != npos);
    return advance(at + marker.size()).substr(0, at);
  }

  std::string_view take_name() { return advance(skip(blanks).find_first_of(" \t\r\n<>[({`")); }
  json::Value take_json() { return json::parse(advance(json_size(skip(blanks)))); }

  std::string_view advance(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(taken.size());
    return taken;
  }

 private:
  std::string_view rest_;
};

// The cursor is at the opening quote, of either kind.
std::string python_string_as_json(Cursor& cursor) {
  const std::string_view quote = cursor.advance(1);
  std::string out = "\"";
  for (std::string_view next = cursor.advance(1); next != quote; next = cursor.advance(1)) {
    require(!next.empty());
    if (next == "\\") {
      const std::string_view escaped = cursor.advance(1);
      out.append(escaped == "'" ? "" : "\\").append(escaped);
    } else if (next == "\n") {
      out += "\\n";
    } else {
      out.append(next == "\"" ? "\\" : "").append(next);
    }
  }
  return out + '"';
}

std::string word_as_json(Cursor& cursor) {
  const std::string_view word = cursor.advance(cursor.rest().find_first_of(" \t\r\n,:=(){}[]\"'", 1));
  if (cursor.take(":") || cursor.take("=")) return json::dump(word) + ':';
  if (word == "True" || word == "False") return lower_case(word);
  return word == "None" ? "null" : std::string(word);
}

// Python's and Gemma's literals, where keys may be bare and `quote` may stand around a string that has no escapes.
// Round brackets become braces, so a call's arguments become an object.
std::string as_json(std::string_view text, std::string_view quote = {}) {
  std::string out;
  for (Cursor cursor(text); !cursor.at_end();) {
    const char next = cursor.rest().front();
    if (!quote.empty() && cursor.take(quote)) {
      out += json::dump(cursor.take_through(quote));
    } else if (next == '"' || next == '\'') {
      out += python_string_as_json(cursor);
    } else if (next == '(' || next == ')') {
      out += cursor.advance(1) == "(" ? '{' : '}';
    } else if (std::string_view(",:{}[]").find(next) != npos) {
      out += cursor.advance(1);
    } else {
      out += word_as_json(cursor) + ' ';
    }
  }
  return out;
}

// A value between tags has no quotes, so only its schema tells the string "1" from the number.
json::Value typed(std::string_view text, const json::Value* schema, const Tool& tool) {
  std::vector<std::string_view> types = schema != nullptr ? types_of(*schema, tool) : std::vector<std::string_view>();
  std::ranges::replace(types, std::string_view("integer"), std::string_view("number"));
  const auto allows = [&](std::string_view type) { return std::ranges::count(types, type) > 0; };
  try {
    json::Value value = json::parse(as_json(text));
    if (value.string() == nullptr && (!allows("string") || allows(type_of(value)))) return value;
  } catch (const Error&) {
    return text;
  }
  return text;
}

class Reader {
 public:
  Reader(const CallFormat& format, std::span<const Tool> tools) : format_(format), tools_(tools) {}

  std::vector<ToolCall> read(std::string_view block) {
    Cursor cursor(block);
    if (format_.syntax == Syntax::harmony) {
      read_message(cursor);
    } else if (format_.syntax == Syntax::python || format_.syntax == Syntax::gemma) {
      require(cursor.take(format_.before));
      read_literals(as_json(cursor.rest(), format_.value_open));
    } else {
      while (!cursor.at_end()) read_call(cursor);
    }
    return std::move(calls_);
  }

 private:
  const Tool& tool_named(std::string_view name) const {
    const auto found = std::ranges::find(tools_, name, &Tool::name);
    require(found != tools_.end());
    return *found;
  }

  void add(std::string_view name, const json::Value& arguments) {
    const json::Value decoded = arguments.string() != nullptr ? json::parse(*arguments.string()) : arguments;
    require(decoded.object() != nullptr);
    calls_.push_back({.name = tool_named(name).name, .arguments = *decoded.object()});
  }

  void add_json(const json::Value& value) {
    const json::Value* function = value.find("function");
    const json::Value& call = function != nullptr && function->object() != nullptr ? *function : value;
    const json::Value* name = call.find("name");
    require(name != nullptr && name->string() != nullptr);
    const json::Value* arguments = call.find("arguments");
    if (arguments == nullptr) arguments = call.find("parameters");
    require(arguments != nullptr || call.object()->size() == 1);
    add(*name->string(), arguments == nullptr || arguments->is_null() ? json::Object() : *arguments);
  }

  // Models fall back on plain JSON whatever their format, and some Go templates ask for it.
  bool read_json(Cursor& cursor) {
    if (json_size(cursor.skip(blanks)) == 0) return false;
    const json::Value value = cursor.take_json();
    if (value.array() == nullptr) {
      add_json(value);
    } else {
      for (const json::Value& item : *value.array()) add_json(item);
    }
    return true;
  }

  void read_call(Cursor& cursor) {
    if (read_json(cursor)) return;
    require(cursor.take(format_.before));
    if (!read_json(cursor)) {
      const std::string_view name = cursor.take_name();
      if (format_.short_ids && cursor.take(mistral_call_id)) cursor.take_name();
      require(cursor.take(format_.short_ids ? call_format("mistral-args").between : format_.between));
      add(name, format_.syntax == Syntax::tags ? read_tags(cursor, tool_named(name)) : cursor.take_json());
    }
    require(cursor.take(format_.after));
  }

  json::Value read_tags(Cursor& cursor, const Tool& tool) const {
    const json::Value* properties = tool.parameters.find("properties");
    json::Object arguments;
    while (cursor.take(format_.key_open)) {
      const std::string_view key = trimmed(cursor.take_through(format_.key_close));
      require(cursor.take(format_.value_open));
      std::string_view text = cursor.take_through(trimmed(format_.value_close));
      if (format_.value_open.ends_with('\n') && text.starts_with('\n')) text.remove_prefix(1);
      if (format_.value_close.starts_with('\n') && text.ends_with('\n')) text.remove_suffix(1);
      arguments.append(std::string(key), typed(text, properties != nullptr ? properties->find(key) : nullptr, tool));
    }
    return arguments;
  }

  void read_literals(const std::string& translated) {
    for (Cursor cursor(translated); !cursor.skip(" ,").empty();) {
      const std::string_view name = cursor.take_name();
      add(name, cursor.take_json());
    }
  }

  void read_message(Cursor& cursor) {
    Cursor header(cursor.take_through(harmony::body));
    header.take_through("to=");
    header.take("functions.");
    add(header.take_name(), json::parse(cursor.rest()));
  }

  const CallFormat& format_;
  std::span<const Tool> tools_;
  std::vector<ToolCall> calls_;
};

}  // namespace

bool Brackets::closed_by(char byte) {
  if (in_string()) {
    if (std::exchange(escaped_, false)) return false;
    escaped_ = byte == '\\';
    if (byte == quote_) quote_ = 0;
    return false;
  }
  if (quotes_.find(byte) != npos) quote_ = byte;
  if (byte == '{' || byte == '[') ++depth_;
  return (byte == '}' || byte == ']') && depth_ > 0 && --depth_ == 0;
}

std::size_t json_size(std::string_view text) {
  if (!text.starts_with('{') && !text.starts_with('[')) return 0;
  Brackets brackets;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (brackets.closed_by(text[i])) return i + 1;
  }
  return 0;
}

bool may_start_calls(const CallFormat& format, char byte) {
  if (byte == '{' || byte == '[') return true;
  if (!format.before.empty()) return byte == trimmed(format.before).front();
  const bool starts_name = std::isalnum(static_cast<unsigned char>(byte)) != 0 || byte == '_';
  return starts_name && (format.syntax != Syntax::json || format.short_ids);
}

std::vector<ToolCall> read_calls(const CallFormat& format, std::string_view block, std::span<const Tool> tools) {
  try {
    return Reader(format, tools).read(block);
  } catch (const Error&) {
    return {};
  }
}

}  // namespace snug::chat
