// A template in either language, and what it takes to get tools and their calls through it.
#pragma once

#include <string>
#include <variant>

#include "chat/formats.h"
#include "chat/go/template.h"
#include "chat/jinja/template.h"
#include "chat/turns.h"

namespace snug::chat {

enum class Language { jinja, go };

// Published Jinja templates differ in these.
struct Habits {
  bool content_as_parts = false;
  bool no_tools_is_list = false;   // and not none
  bool arguments_as_text = false;  // and not as a dict
  bool no_content_is_none = false;
  bool one_call_a_message = false;
  bool system_only_first = false;  // it refuses or drops any other system message

  // For one that ignores `tools` or `tool_calls`, they are written into the messages in this format.
  std::optional<CallFormat> tools_in_system;
  std::optional<CallFormat> calls_in_content;
};

struct JinjaSettings {
  const json::Object* variables = nullptr;
  bool opens_turn = true;
  Habits habits;
};

// Immutable, and so thread-safe.
class Layout {
 public:
  Layout(Language language, std::string_view source, std::string bos = {}, std::string eos = {});

  std::string_view source() const { return source_; }
  bool holds(std::string_view text) const { return source_.find(text) != std::string::npos; }
  const go::Template* go_template() const { return std::get_if<go::Template>(&parsed_); }

  jinja::Text render(const Turns& turns, const JinjaSettings& settings) const;

 private:
  std::string source_;
  std::variant<jinja::Template, go::Template> parsed_;
  std::string bos_;
  std::string eos_;
};

}  // namespace snug::chat
