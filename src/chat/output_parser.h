// Splits what a model writes into reasoning, text and tool calls.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "base/token.h"
#include "chat/formats.h"
#include "chat/message.h"
#include "text/tokenizer.h"

namespace snug::chat {

// Where the prompt leaves the model.
enum class Opening {
  turn,       // it may begin by reasoning
  reasoning,  // inside that
  answer,     // past it
};

struct Parsed {
  std::string reasoning;
  std::string text;
  std::vector<ToolCall> tool_calls;  // each is whole, and has an id
};

// The result does not depend on where the output is cut, the work is linear in it, and valid UTF-8 stays valid.
// What looks like a call but is malformed, cut off or of an unknown tool comes back as text.
class OutputParser {
 public:
  OutputParser();  // all is text
  OutputParser(Dialect dialect, Opening opening, std::vector<Tool> tools, bool one_call = false);
  OutputParser(OutputParser&&) noexcept;
  OutputParser& operator=(OutputParser&&) noexcept;
  ~OutputParser();

  // In place of Tokenizer::piece: it spells the control tokens that are this format's markers.
  std::string_view piece(const text::Tokenizer& tokenizer, Token token) const;

  // Returns what has become certain.
  Parsed push(std::string_view output);

  // Returns what was held back.
  Parsed finish();

  bool has_called() const;
  bool complete() const;  // the one call that is allowed has come, so the answer should end here

 private:
  class Machine;
  std::unique_ptr<Machine> machine_;
};

}  // namespace snug::chat
