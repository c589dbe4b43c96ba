// A conversation with a model in a worker of this process.
#include <algorithm>
#include <utility>

#include "chat/chat_template.h"
#include "cli/conversation.h"
#include "cli/model.h"
#include "cli/model_settings.h"
#include "cli/progress_display.h"
#include "os/terminal.h"
#include "service/answer.h"
#include "service/images.h"
#include "service/parameters.h"
#include "service/prompt.h"

namespace snug::cli {
namespace {

using Clock = std::chrono::steady_clock;

class LocalConversation final : public Conversation {
 public:
  LocalConversation(const Options& options, Console& console, const std::optional<Prompt>& first);

  store::Description describe() const override {
    store::Description model = open_store(options_).describe(options_.model);
    model.adapters.insert(model.adapters.end(), options_.adapters.begin(), options_.adapters.end());
    return model;
  }

  void save(std::string_view name, const store::Definition& definition, const Progress& progress) const override {
    if (std::ranges::any_of(options_.adapter_scales, [](float scale) { return scale != 1; })) {
      fail("a model in the store cannot hold the scale of --lora-scaled");
    }
    open_store(options_).create(name, {{options_.model}, definition, options_.adapters}, {.inherits = false}, progress);
  }

 private:
  void read_header(const gguf::Header& header);
  engine::Request encode(const Prompt& prompt, const graph::Graph& model, int context) const;
  grammar::Converted grammar_for(const Prompt& prompt) const;
  void produce(const Prompt& prompt, Answer& answer) override;
  void receive(Answer& answer);

  std::unique_ptr<text::Tokenizer> tokenizer_;
  std::unique_ptr<chat::ChatTemplate> template_;  // none when the prompts are raw
  std::unique_ptr<LoadedModel> model_;
  engine::Request first_request_;  // encoded during the load
  engine::RequestId last_request_ = 0;
};

LocalConversation::LocalConversation(const Options& options, Console& console, const std::optional<Prompt>& first)
    : Conversation(with_model_settings(options, console), console) {
  const auto start = Clock::now();
  model_ = std::make_unique<LoadedModel>(
      options_, console, [&](const gguf::Header& header, const graph::Graph& model, const plan::Plan& plan) {
        read_header(header);
        if (first) first_request_ = encode(*first, model, plan.context);
      });
  if (model_->graph().purpose != graph::Purpose::answers) {
    fail(Failure::usage,
         "{} gives embeddings or scores, and does not answer: ask `snug serve` at /api/embed or /rerank",
         options_.model);
  }
  if (!options.verbose) return;
  const plan::Plan& plan = model_->worker().plan();
  console.note(fmt::format("load:   {:.2f} s, context {}, threads {}",
                           std::chrono::duration<double>(Clock::now() - start).count(), plan.context, plan.threads));
}

void LocalConversation::read_header(const gguf::Header& header) {
  tokenizer_ = std::make_unique<text::Tokenizer>(header.metadata);
  const chat::Overrides overrides = service::overrides_of(options_.definition);
  set_has_template(!options_.raw && chat::ChatTemplate::exists_in(header.metadata, overrides));
  if (!is_raw()) template_ = std::make_unique<chat::ChatTemplate>(header.metadata, *tokenizer_, overrides);
}

engine::Request LocalConversation::encode(const Prompt& prompt, const graph::Graph& model, int context) const {
  service::refuse_if_huge(template_ ? prompt.message : prompt.raw, *tokenizer_, context);
  std::vector<chat::Message> messages = messages_with(prompt);
  const service::PromptImages images(messages, model, options_.model);
  std::vector<text::Segment> segments;
  if (template_) {
    segments = template_->render(service::with_opening(options_.definition, std::move(messages))).segments;
  } else {
    for (chat::Message& message : messages) segments.push_back({std::move(message.content), message.role == "user"});
  }
  engine::Request request{.prompt =
                              service::encode_text(images.with_tokens(std::move(segments)), *tokenizer_, context)};
  if (request.prompt.empty()) fail(Failure::usage, "the prompt is empty");
  images.attach(request);
  return request;
}

grammar::Converted LocalConversation::grammar_for(const Prompt& prompt) const {
  if (!options_.schema) return {};
  if (!template_) return grammar::from_schema(*options_.schema);
  const chat::Prompt rendered = template_->render(service::with_opening(options_.definition, messages_with(prompt)));
  return template_->grammar(rendered, {}, &*options_.schema, "");
}

void LocalConversation::produce(const Prompt& prompt, Answer& answer) {
  engine::Request request = std::exchange(first_request_, {});
  if (request.prompt.empty()) request = encode(prompt, model_->graph(), model_->worker().plan().context);
  request.id = ++last_request_;
  request.sampling = options_.sampling;
  request.sampling.seed = service::seed_for(options_.seed);
  if (options_.max_tokens >= 0) request.max_tokens = options_.max_tokens;
  request.end_tokens = service::end_tokens(*tokenizer_, options_.stop);
  request.grammar = grammar_for(prompt).gbnf;

  answer.seed = request.sampling.seed;
  answer.prompt_tokens = static_cast<int>(request.prompt.size());
  model_->worker().submit(std::move(request));
  try {
    receive(answer);
  } catch (const Error&) {
    model_->worker().cancel(last_request_);
    throw;
  }
  model_->worker().cancel(last_request_);
  answer.context = model_->worker().plan().context;
}

void LocalConversation::receive(Answer& answer) {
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

}  // namespace

std::unique_ptr<Conversation> converse_here(const Options& options, Console& console,
                                            const std::optional<Prompt>& first) {
  return std::make_unique<LocalConversation>(options, console, first);
}

}  // namespace snug::cli
