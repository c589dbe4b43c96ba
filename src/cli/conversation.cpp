#include "cli/conversation.h"

#include <algorithm>
#include <utility>

#include "grammar/builder.h"
#include "service/answer.h"

namespace snug::cli {
namespace {

std::string timing(std::size_t tokens, std::chrono::duration<double> time) {
  if (tokens == 0 || time.count() <= 0) return "";
  return fmt::format(", {:.2f} s, {:.1f} tokens/s", time.count(), static_cast<double>(tokens) / time.count());
}

}  // namespace

void Conversation::set_has_template(bool has_template) {
  raw_ = options_.raw || !has_template;
  if (raw_ && (options_.system || (options_.definition.system && !options_.raw))) {
    console_.warn(fmt::format("the system message is ignored, because {}",
                              options_.raw ? "the prompt is raw" : "the model has no chat template"));
  }
}

chat::Message Conversation::user_message(const Prompt& prompt) const {
  if (!raw_) return {.role = "user", .content = prompt.message, .images = prompt.images};
  return {.role = "user", .content = turns_.empty() ? prompt.raw : "\n" + prompt.raw, .images = prompt.images};
}

std::vector<chat::Message> Conversation::messages_with(const Prompt& prompt) const {
  std::vector<chat::Message> messages = turns_;
  messages.push_back(user_message(prompt));
  if (!raw_ && options_.system) messages.insert(messages.begin(), {"system", *options_.system});
  return messages;
}

Answer Conversation::ask(const Prompt& prompt) {
  if (options_.schema) {
    for (const std::string& warning : grammar::from_schema(*options_.schema).warnings) console_.warn(warning);
  }
  Answer answer;
  try {
    produce(prompt, answer);
  } catch (const Error&) {
    if (!options_.json && !answer.text.empty()) console_.print_answer("\n");
    throw;
  }
  const bool whole = answer.ending != Ending::interrupt;
  if (!options_.json && (whole || !answer.text.empty())) console_.print_answer("\n");
  remark_on(answer);
  if (whole || !answer.tokens.empty() || !answer.text.empty()) {
    turns_.push_back(user_message(prompt));
    turns_.push_back({"assistant", answer.text});
  }
  return answer;
}

void Conversation::show(std::string_view text, Answer& answer) {
  answer.text += text;
  if (!options_.json) console_.print_answer(text);
}

void Conversation::remark_on(const Answer& answer) {
  for (const std::string& warning : answer.warnings) console_.warn(warning);
  if (answer.ending == Ending::context_full) {
    console_.warn(service::context_full_warning(answer.context));
  }
  if (answer.ending == Ending::token_limit && options_.schema) {
    console_.warn(fmt::format("the JSON may be cut short: the answer reached its token limit of {}, which -n raises",
                              options_.max_tokens));
  }
  if (!options_.verbose || (answer.ending == Ending::interrupt && answer.tokens.empty())) return;
  const auto computed = static_cast<std::size_t>(answer.prompt_tokens - answer.reused_tokens);
  const std::size_t after_first = std::max<std::size_t>(answer.tokens.size(), 1) - 1;
  console_.note(fmt::format("prompt: {} tokens, {} reused{}\nanswer: {} tokens{}, seed {}", answer.prompt_tokens,
                            answer.reused_tokens, timing(computed, answer.prompt_time), answer.tokens.size(),
                            timing(after_first, answer.answer_time), answer.seed));
}

std::unique_ptr<Conversation> converse(const Options& options, Console& console, const std::optional<Prompt>& first) {
  std::unique_ptr<Conversation> remote = converse_through_server(options, console, !first);
  return remote ? std::move(remote) : converse_here(options, console, first);
}

}  // namespace snug::cli
