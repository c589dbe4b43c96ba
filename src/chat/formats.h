// How each family of models writes its tool calls and its reasoning. The reader and the grammar follow these tables.
#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"

namespace snug::chat {

enum class Syntax {
  json,     // {"name": …, "arguments": {…}}
  named,    // the name, and then the arguments in JSON
  tags,     // the name, and then each argument between tags, where a string has no quotes
  python,   // name(key="value")
  gemma,    // name{key:value}, with a marker around strings
  harmony,  // a message whose header names the tool, with the arguments in JSON
};

// A block of calls is `open`, the calls, and `close`. A call is `before`, the name, `between`, the arguments and
// `after`. The model may leave out the line breaks in these.
struct CallFormat {
  std::string_view name;
  std::string_view signature;  // what its templates hold
  Syntax syntax = Syntax::json;
  std::string open;     // if empty, calls start the answer
  std::string close;    // if empty, the block ends with its JSON
  bool listed = false;  // one block holds all the calls
  std::string_view before;
  std::string_view between;
  std::string_view after;
  std::string_view key_open;
  std::string_view key_close;
  std::string_view value_open;  // in Gemma's syntax, of a string
  std::string_view value_close;
  std::string_view arguments_key = "arguments";
  std::string_view other_open;  // which models use too
  bool short_ids = false;       // of nine letters and digits
};

struct ReasoningFormat {
  std::string_view name;
  std::string_view signature;
  std::string_view open;
  std::string_view close;
  std::string_view answer_open;  // tags around the answer, which are dropped
  std::string_view answer_close;
};

// The first that fits a template is its format.
std::span<const CallFormat> call_formats();
std::span<const ReasoningFormat> reasoning_formats();

const CallFormat& call_format(std::string_view name);
const ReasoningFormat& reasoning_format(std::string_view name);

constexpr std::string_view mistral_call_id = "[CALL_ID]";  // may follow the name

namespace harmony {
constexpr std::string_view next_message = "<|start|>assistant";
constexpr std::string_view channel = "<|channel|>";
constexpr std::string_view constrain = "<|constrain|>";
constexpr std::string_view body = "<|message|>";
constexpr std::string_view end = "<|end|>";
}  // namespace harmony

// All that one model writes beside text.
struct Dialect {
  std::optional<CallFormat> calls;
  std::optional<ReasoningFormat> reasoning;
  std::map<std::string, Token, std::less<>> controls;  // the control tokens in the markers, by their spellings

  bool has_channels() const { return reasoning && reasoning->name == "harmony"; }
  std::vector<std::string_view> markers() const;
};

}  // namespace snug::chat
