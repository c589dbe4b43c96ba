// A conversation, laid out as the model was trained to see it, and the way back from what the model writes.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "chat/message.h"
#include "chat/output_parser.h"
#include "gguf/metadata.h"
#include "grammar/builder.h"
#include "text/tokenizer.h"

namespace snug::chat {

// What a manifest puts in place of the file's own template. Each may be empty.
struct Overrides {
  std::string go_template;  // only a placeholder beside a renderer
  std::string renderer;     // these two name code that is built into Ollama
  std::string parser;
};

struct Abilities {
  bool tools = false;
  bool thinking = false;
  bool insert = false;  // a Go template with .Suffix
};

// What a request asks beside its messages.
struct Options {
  std::vector<Tool> tools;
  ToolChoice tool_choice;
  std::optional<bool> think;  // on where the model can
  std::string effort;         // "low", "medium", "high", or empty
  json::Object variables;     // for a Jinja template
};

struct Prompt {
  std::vector<text::Segment> segments;  // whatever came from the request is untrusted
  Opening opening = Opening::turn;
  bool continued = false;  // the answer goes on with the last message, so a leading space is part of it
};

// Immutable, and so thread-safe.
class ChatTemplate {
 public:
  static bool exists_in(const gguf::Metadata& metadata, const Overrides& overrides = {});  // base models have none

  // Needs no tokenizer, so that listing models is quick. A template that is missing or cannot be read has none.
  static Abilities abilities_of(const gguf::Metadata& metadata, const Overrides& overrides = {});

  // Keeps no reference to its arguments.
  ChatTemplate(const gguf::Metadata& metadata, const text::Tokenizer& tokenizer, const Overrides& overrides = {});
  ChatTemplate(std::string_view go_source, const text::Tokenizer& tokenizer);
  explicit ChatTemplate(std::string_view go_source);  // knows no marker to be a control token
  ChatTemplate(ChatTemplate&&) noexcept;
  ChatTemplate& operator=(ChatTemplate&&) noexcept;
  ~ChatTemplate();

  Abilities abilities() const;
  std::string_view source() const;

  // The prompt for the assistant's next turn, or for going on with a last message of its own that calls no tool.
  // Tools without a name or with the same one, and a choice of a tool that is not there, are Failure::usage.
  Prompt render(std::span<const Message> messages, const Options& options = {}) const;

  // The prompt for what goes between the two. It needs the ability `insert`.
  std::vector<text::Segment> render_insert(std::string_view prefix, std::string_view suffix) const;

  // One for each answer to the prompt.
  OutputParser parser(const Prompt& prompt, const Options& options) const;

  // The grammar of the whole output: free reasoning, and then the calls that the options demand or allow, or a text
  // that fits `schema` (which may be null) or `gbnf` (which may be empty). It is empty when nothing is demanded.
  grammar::Converted grammar(const Prompt& prompt, const Options& options, const json::Value* schema,
                             std::string_view gbnf) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::chat
