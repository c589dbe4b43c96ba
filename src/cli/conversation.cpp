#include "cli/conversation.h"

#include <algorithm>
#include <array>
#include <utility>

#include "cli/model_settings.h"
#include "cli/progress_display.h"
#include "os/terminal.h"
#include "service/answer.h"
#include "service/parameters.h"
#include "service/prompt.h"

namespace snug::cli {
namespace {

using Clock = std::chrono::steady_clock;

std::string timing(std::size_t tokens, std::chrono::duration<double> time) {
  if (tokens == 0 || time.count() <= 0) return "";
  return fmt::format(", {:.2f} s, {:.1f} tokens/s", time.count(), static_cast<double>(tokens) / time.count());
}

}  // namespace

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
  const chat::Overrides overrides = service::overrides_of(options_.definition);
  if (!options_.raw && chat::ChatTemplate::exists_in(header.metadata, overrides)) {
    template_ = std::make_unique<chat::ChatTemplate>(header.metadata, *tokenizer_, overrides);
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
  std::vector<chat::Message> messages = turns_;
  messages.push_back(user_message(prompt));
  std::vector<text::Segment> segments;
  if (template_) {
    if (options_.system) messages.insert(messages.begin(), {"system", options_.definition.system.value_or("")});
    segments = template_->render(service::with_opening(options_.definition, std::move(messages))).segments;
  } else {
    for (chat::Message& message : messages) segments.push_back({std::move(message.content), message.role == "user"});
  }
  std::vector<Token> tokens = service::encode_text(segments, *tokenizer_, context);
  if (tokens.empty()) fail(Failure::usage, "the prompt is empty");
  return tokens;
}

Answer Conversation::ask(const Prompt& prompt) {
  engine::Request request{.id = ++last_request_, .prompt = std::exchange(first_prompt_, {})};
  if (request.prompt.empty()) request.prompt = encode(prompt, model_->worker().plan().context);
  request.sampling = options_.sampling;
  request.sampling.seed = service::seed_for(options_.seed);
  if (options_.max_tokens >= 0) request.max_tokens = options_.max_tokens;
  request.end_tokens = service::end_tokens(*tokenizer_, options_.stop);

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
  service::AnswerReader reader(*tokenizer_, {.stop = options_.stop,
                                             .drop_leading_space = template_ && tokenizer_->adds_leading_space(),
                                             .max_tokens = options_.max_tokens});
  service::AnswerClock clock;
  ProgressDisplay progress(console_, Unit::tokens);
  int prompt_done = 0;
  for (std::optional<service::Ending> ending; !ending;) {
    if (os::InterruptCatcher::take()) {
      answer.ending = Ending::interrupt;
      show(reader.break_off().text, answer);
      break;
    }
    if (prompt_done < answer.prompt_tokens) {
      progress.update("reading the prompt", static_cast<std::uint64_t>(std::max(prompt_done - answer.reused_tokens, 0)),
                      static_cast<std::uint64_t>(answer.prompt_tokens - answer.reused_tokens));
    }
    const std::optional<scheduler::Event> event = model_->next_event();
    if (!event) continue;
    clock.record(*event);
    if (prompt_done == 0) answer.reused_tokens = event->prompt_reused;
    prompt_done = event->prompt_done;
    if (event->token) answer.tokens.push_back(*event->token);
    const service::Delta delta = reader.take(*event);
    show(delta.text, answer);
    ending = delta.ending;
    if (ending == service::Ending::token_limit) answer.ending = Ending::token_limit;
    if (ending == service::Ending::context_full) answer.ending = Ending::context_full;
  }
  answer.prompt_time = clock.prompt_time();
  answer.answer_time = clock.answer_time();
}

void Conversation::show(std::string_view text, Answer& answer) {
  answer.text += text;
  if (!options_.json) console_.print_answer(text);
}

void Conversation::remark_on(const Answer& answer) {
  if (answer.ending == Ending::context_full) {
    console_.warn(service::context_full_warning(model_->worker().plan().context));
  }
  if (!options_.verbose || (answer.ending == Ending::interrupt && answer.tokens.empty())) return;
  const auto computed = static_cast<std::size_t>(answer.prompt_tokens - answer.reused_tokens);
  const std::size_t after_first = std::max<std::size_t>(answer.tokens.size(), 1) - 1;
  console_.note(fmt::format("prompt: {} tokens, {} reused{}\nanswer: {} tokens{}, seed {}", answer.prompt_tokens,
                            answer.reused_tokens, timing(computed, answer.prompt_time), answer.tokens.size(),
                            timing(after_first, answer.answer_time), answer.seed));
}

}  // namespace snug::cli
