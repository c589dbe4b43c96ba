// Messages in, answers out: what a single prompt and a chat have in common, wherever the model runs.
#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/progress.h"
#include "base/token.h"
#include "chat/message.h"
#include "cli/console.h"
#include "cli/options.h"
#include "store/catalog.h"

namespace snug::cli {

enum class Ending { stop, token_limit, context_full, interrupt };

struct Answer {
  std::string text;
  std::vector<Token> tokens;
  Ending ending = Ending::stop;
  std::uint64_t seed = 0;
  int context = 0;
  int prompt_tokens = 0;
  int reused_tokens = 0;  // of the prompt, which were in the KV cache already
  std::chrono::duration<double> prompt_time{};
  std::chrono::duration<double> answer_time{};  // from the first token to the last
  std::vector<std::string> warnings;            // a server's
};

// What a user says, in the two forms that it can take.
struct Prompt {
  std::string message;  // for a chat template
  std::string raw;      // to be continued as it is
  std::vector<std::string> images;
};

class Conversation {
 public:
  Conversation(const Conversation&) = delete;
  Conversation& operator=(const Conversation&) = delete;
  virtual ~Conversation() = default;

  // Prints the answer as it comes, unless it is wanted as JSON, and then any remarks on it. Stops at a caught Ctrl-C.
  // The turn is forgotten if this throws, or is stopped before its first token.
  Answer ask(const Prompt& prompt);

  // Both use the store that the model is in.
  virtual store::Description describe() const = 0;
  virtual void save(std::string_view name, const store::Definition& definition, const Progress& progress) const = 0;

  // A change counts from the next answer on, unless it is to how the model is loaded.
  Options& options() { return options_; }

  bool is_raw() const { return raw_; }
  const std::vector<chat::Message>& turns() const { return turns_; }
  bool empty() const { return turns_.empty(); }
  void clear() { turns_.clear(); }

 protected:
  Conversation(Options options, Console& console) : options_(std::move(options)), console_(console) {}

  void set_has_template(bool has_template);
  std::vector<chat::Message> messages_with(const Prompt& prompt) const;  // after any system message of the user's
  void show(std::string_view text, Answer& answer);

  Options options_;  // with the model's own settings
  Console& console_;

 private:
  virtual void produce(const Prompt& prompt, Answer& answer) = 0;

  chat::Message user_message(const Prompt& prompt) const;
  void remark_on(const Answer& answer);

  bool raw_ = false;
  std::vector<chat::Message> turns_;
};

// Loads the model in a worker. If `first` is too long, service::TooLong is thrown without waiting for the load.
std::unique_ptr<Conversation> converse_here(const Options& options, Console& console,
                                            const std::optional<Prompt>& first);

// Null if no snug server runs, or the options ask for what it cannot do.
std::unique_ptr<Conversation> converse_through_server(const Options& options, Console& console, bool load_now);

// Through a server if that will do, and otherwise here.
std::unique_ptr<Conversation> converse(const Options& options, Console& console,
                                       const std::optional<Prompt>& first = std::nullopt);

}  // namespace snug::cli
