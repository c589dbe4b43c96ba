// A conversation, laid out as the model was trained to see it.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "chat/message.h"
#include "gguf/metadata.h"
#include "text/tokenizer.h"

namespace snug::chat {

class ChatTemplate {
 public:
  static bool exists_in(const gguf::Metadata& metadata);  // base models have none

  // Parses the model's own Jinja template. Keeps no reference to its arguments.
  ChatTemplate(const gguf::Metadata& metadata, const text::Tokenizer& tokenizer);
  explicit ChatTemplate(std::string_view go_source);  // as in a Modelfile
  ChatTemplate(ChatTemplate&&) noexcept;
  ChatTemplate& operator=(ChatTemplate&&) noexcept;
  ~ChatTemplate();

  // The prompt for the assistant's next turn. Whatever came from a message's content is untrusted in it.
  std::vector<text::Segment> render(std::span<const Message> messages) const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::chat
