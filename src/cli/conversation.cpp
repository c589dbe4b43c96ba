#include "cli/conversation.h"

#include <algorithm>
#include <array>
#include <random>
#include <utility>

#include "cli/model_settings.h"
#include "cli/progress_display.h"
#include "os/terminal.h"
#include "text/answer_stream.h"

namespace snug::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::string timing(std::size_t tokens, std::chrono::duration<double> time) {
  if (tokens == 0 || time.count() <= 0) return "";
  return fmt::format(", {:.2f} s, {:.1f} tokens/s", time.count(), static_cast<double>(tokens) / time.count());
}

// Counting a huge text's tokens takes seconds and many times its size in memory, so its length alone refuses it.
void refuse_if_huge(std::string_view text, const text::Tokenizer& tokenizer, int context) {
  if (text.size() <= 64 * KiB) return;
  std::size_t longest = 1;
  for (Token token = 0; std::cmp_less(token, tokenizer.size()); ++token) {
    longest = std::max({longest, tokenizer.piece(token).size(), tokenizer.spelling(token).size()});
  }
  const std::size_t fewest = text.size() / longest;
  if (std::cmp_greater(fewest, context)) throw PromptTooLong(fmt::format("at least {}", fewest), context);
}

// Keeps an answer's counts and times, from the worker's events.
class AnswerClock {
 public:
  void record(const scheduler::Event& event, Answer& answer) {
    if (!started_) {
      started_ = true;
      start_ = event.pass_start;
      answer.reused_tokens = event.prompt_reused;
    }
    if (answer.tokens.empty()) {
      answer.prompt_time = event.pass_end - start_;
      first_token_ = event.pass_end;
    } else if (event.token) {
      answer.answer_time = event.pass_end - first_token_;
    }
  }

 private:
  bool started_ = false;
  Clock::time_point start_;
  Clock::time_point first_token_;
};

}  // namespace

PromptTooLong::PromptTooLong(const std::string& tokens, int context)
    : Error(Failure::failed, fmt::format("the prompt has {} tokens, and the context holds {}", tokens, context)) {}

Conversation::Conversation(const Options& options, Console& console, const std::optional<Prompt>& first)
    : options_(with_model_settings(options, console)), console_(console) {
  const auto start = Clock::now();
  model_ = std::make_unique<LoadedModel>(options_, console, [&](const gguf::Header& header, const plan::Plan& plan) {
    read_header(header);
    if (first) first_prompt_ = encode(*first, plan.context);
  });
  if (!options.verbose) return;
  const plan::Plan& plan = model_->worker().plan();
  console.note(fmt::format("load:   {:.2f} s, context {}, threads {}",
                           std::chrono::duration<double>(Clock::now() - start).count(), plan.context, plan.threads));
}

void Conversation::read_header(const gguf::Header& header) {
  tokenizer_ = std::make_unique<text::Tokenizer>(header.metadata);
  if (!options_.raw && options_.definition.uses_go_template()) {
    template_ = std::make_unique<chat::ChatTemplate>(*options_.definition.go_template);
  } else if (!options_.raw && chat::ChatTemplate::exists_in(header.metadata)) {
    template_ = std::make_unique<chat::ChatTemplate>(header.metadata, *tokenizer_);
  } else if (options_.system || (options_.definition.system && !options_.raw)) {
    console_.warn(fmt::format("the system message is ignored, because {}",
                              options_.raw ? "the prompt is raw" : "the model has no chat template"));
  }
}

chat::Message Conversation::user_message(const Prompt& prompt) const {
  if (template_) return {"user", prompt.message};
  return {"user", turns_.empty() ? prompt.raw : "\n" + prompt.raw};
}

std::vector<Token> Conversation::encode(const Prompt& prompt, int context) const {
  refuse_if_huge(template_ ? prompt.message : prompt.raw, *tokenizer_, context);
  std::vector<chat::Message> messages;
  if (const store::Definition& definition = options_.definition; template_) {
    if (options_.system || !definition.system.value_or("").empty()) messages.push_back({"system", *definition.system});
    for (const auto& [role, content] : definition.messages) messages.push_back({role, content});
  }
  messages.insert(messages.end(), turns_.begin(), turns_.end());
  messages.push_back(user_message(prompt));
  std::vector<text::Segment> segments;
  if (template_) {
    segments = template_->render(messages).segments;
  } else {
    for (chat::Message& message : messages) segments.push_back({std::move(message.content), message.role == "user"});
  }
  std::vector<Token> tokens = tokenizer_->encode_prompt(segments);
  if (tokens.empty()) fail(Failure::usage, "the prompt is empty");
  if (std::cmp_greater(tokens.size(), context)) throw PromptTooLong(std::to_string(tokens.size()), context);
  return tokens;
}

// A control token adds no text to an answer, so a stop string that spells one must stop at the token.
std::vector<Token> Conversation::end_tokens() const {
  std::vector<Token> ends(tokenizer_->end_tokens().begin(), tokenizer_->end_tokens().end());
  for (const std::string& stop : options_.stop) {
    const std::vector<Token> tokens = tokenizer_->encode(std::array{text::Segment{stop, true}});
    if (tokens.size() == 1 && tokenizer_->piece(tokens[0]).empty() && tokenizer_->spelling(tokens[0]) == stop) {
      ends.push_back(tokens[0]);
    }
  }
  return ends;
}

Answer Conversation::ask(const Prompt& prompt) {
  engine::Request request{.id = ++last_request_, .prompt = std::exchange(first_prompt_, {})};
  if (request.prompt.empty()) request.prompt = encode(prompt, model_->worker().plan().context);
  request.sampling = options_.sampling;
  request.sampling.seed = options_.seed < 0 ? std::random_device()() : static_cast<std::uint64_t>(options_.seed);
  if (options_.max_tokens >= 0) request.max_tokens = options_.max_tokens;
  request.end_tokens = end_tokens();

  Answer answer{.seed = request.sampling.seed, .prompt_tokens = static_cast<int>(request.prompt.size())};
  const auto end_turn = [&] {
    model_->worker().cancel(last_request_);
    if (!options_.json && (answer.ending != Ending::interrupt || !answer.text.empty())) console_.print_answer("\n");
  };
  model_->worker().submit(std::move(request));
  try {
    receive(answer);
  } catch (const Error&) {
    answer.ending = Ending::interrupt;
    end_turn();
    throw;
  }
  end_turn();
  remark_on(answer);
  if (answer.ending != Ending::interrupt || !answer.tokens.empty()) {
    turns_.push_back(user_message(prompt));
    turns_.push_back({"assistant", answer.text});
  }
  return answer;
}

void Conversation::receive(Answer& answer) {
  text::AnswerStream stream(options_.stop, template_ && tokenizer_->adds_leading_space());
  AnswerClock clock;
  ProgressDisplay progress(console_, Unit::tokens);
  int prompt_done = 0;
  std::optional<engine::Finish> finish;
  while (!finish && !stream.stopped()) {
    if (os::InterruptCatcher::take()) {
      answer.ending = Ending::interrupt;
      break;
    }
    if (prompt_done < answer.prompt_tokens) {
      progress.update("reading the prompt", static_cast<std::uint64_t>(std::max(prompt_done - answer.reused_tokens, 0)),
                      static_cast<std::uint64_t>(answer.prompt_tokens - answer.reused_tokens));
    }
    const std::optional<scheduler::Event> event = model_->next_event();
    if (!event) continue;
    clock.record(*event, answer);
    prompt_done = event->prompt_done;
    finish = event->finish;
    if (event->token) {
      answer.tokens.push_back(*event->token);
      show(stream.push(tokenizer_->piece(*event->token)), answer);
    }
  }
  show(stream.finish(), answer);
  if (finish == engine::Finish::length && !stream.stopped()) {
    const bool at_limit = std::cmp_equal(answer.tokens.size(), options_.max_tokens);
    answer.ending = at_limit ? Ending::token_limit : Ending::context_full;
  }
}

void Conversation::show(std::string_view text, Answer& answer) {
  answer.text += text;
  if (!options_.json) console_.print_answer(text);
}

void Conversation::remark_on(const Answer& answer) {
  if (answer.ending == Ending::context_full) {
    console_.warn(
        fmt::format("the answer stopped at the end of the context, {} tokens", model_->worker().plan().context));
  }
  if (!options_.verbose || (answer.ending == Ending::interrupt && answer.tokens.empty())) return;
  const auto computed = static_cast<std::size_t>(answer.prompt_tokens - answer.reused_tokens);
  const std::size_t after_first = std::max<std::size_t>(answer.tokens.size(), 1) - 1;
  console_.note(fmt::format("prompt: {} tokens, {} reused{}\nanswer: {} tokens{}, seed {}", answer.prompt_tokens,
                            answer.reused_tokens, timing(computed, answer.prompt_time), answer.tokens.size(),
                            timing(after_first, answer.answer_time), answer.seed));
}

}  // namespace snug::cli
