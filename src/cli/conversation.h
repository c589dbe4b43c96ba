// Messages in, answers out: what a single prompt and a chat have in common.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "chat/chat_template.h"
#include "cli/console.h"
#include "cli/model.h"
#include "cli/options.h"
#include "service/request.h"
#include "text/tokenizer.h"

namespace snug::cli {

enum class Ending { stop, token_limit, context_full, interrupt };

struct Answer {
  std::string text;
  std::vector<Token> tokens;
  Ending ending = Ending::stop;
  std::uint64_t seed = 0;
  int prompt_tokens = 0;
  int reused_tokens = 0;  // of the prompt, which were in the KV cache already
  std::chrono::duration<double> prompt_time{};
  std::chrono::duration<double> answer_time{};  // from the first token to the last
};

// What a user says, in the two forms that it can take.
struct Prompt {
  std::string message;  // for a chat template
  std::string raw;      // to be continued as it is
};

class Conversation {
 public:
  // Loads the model. If `first` is too long, service::TooLong is thrown without waiting for the load.
  Conversation(const Options& options, Console& console, const std::optional<Prompt>& first = std::nullopt);

  // Prints the answer as it comes, unless it is wanted as JSON, and then any remarks on it. Stops at a caught Ctrl-C.
  // The turn is forgotten if this throws, or is stopped before its first token.
  Answer ask(const Prompt& prompt);

  // A change counts from the next answer on, unless it is to how the model is loaded.
  Options& options() { return options_; }

  bool is_raw() const { return !template_; }
  const std::vector<chat::Message>& turns() const { return turns_; }
  bool empty() const { return turns_.empty(); }
  void clear() { turns_.clear(); }

 private:
  void read_header(const gguf::Header& header);
  chat::Message user_message(const Prompt& prompt) const;
  std::vector<Token> encode(const Prompt& prompt, int context) const;
  void receive(Answer& answer);
  void show(std::string_view text, Answer& answer);
  void remark_on(const Answer& answer);

  Options options_;  // with the model's own settings
  Console& console_;
  std::unique_ptr<text::Tokenizer> tokenizer_;
  std::unique_ptr<chat::ChatTemplate> template_;  // none when the prompts are raw
  std::unique_ptr<LoadedModel> model_;
  std::vector<chat::Message> turns_;
  std::vector<Token> first_prompt_;  // encoded during the load
  engine::RequestId last_request_ = 0;
};

}  // namespace snug::cli
