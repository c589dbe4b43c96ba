// Service::generate and Service::render.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "grammar/builder.h"
#include "service/answer.h"
#include "service/images.h"
#include "service/state.h"

namespace snug::service {
namespace {

constexpr std::size_t max_biased_text = 4096;
constexpr Bytes cost_of_stop_byte = 5;    // with the table that finds it
constexpr Bytes cost_of_schema_byte = 8;  // as a tree
constexpr float banned = -std::numeric_limits<float>::infinity();

// A prompt as its model reads it. It refers to both.
class Layout {
 public:
  Layout(const OpenModel& model, const Prompt& prompt, std::vector<std::string>& warnings)
      : model_(&model), prompt_(&prompt) {
    if (const auto* chat = std::get_if<Chat>(&prompt)) take_chat(*chat, warnings);
    if (std::holds_alternative<Infill>(prompt) && !model.abilities.insert) lacks("insert");
  }

  Fitted fit(const Room& room) {
    const text::Tokenizer& tokenizer = *model_->tokenizer;
    if (const auto* raw = std::get_if<Raw>(prompt_)) return {encode_raw(*raw, tokenizer, room.context)};
    if (const auto* infill = std::get_if<Infill>(prompt_)) return {fill_in(*infill, room.context)};
    const auto render = [this](std::span<const chat::Message> messages) { return segments_of(messages); };
    return fit_chat(std::get<Chat>(*prompt_).earlier, messages_, render, tokenizer, room);
  }

  // The rest count once `fit` has run.
  std::string text(std::span<const Token> tokens) {
    std::string text;
    if (template_) {
      for (const text::Segment& segment : segments_of(messages_)) text += segment.text;
    } else {
      for (const Token token : tokens) text += model_->tokenizer->spelling(token);
    }
    return text;
  }

  grammar::Converted grammar(const Generation& job) const {
    if (template_) return template_->grammar(rendered_, options_, job.schema ? &*job.schema : nullptr, job.grammar);
    return job.schema ? grammar::from_schema(*job.schema) : grammar::Converted{job.grammar};
  }

  chat::OutputParser parser() const {
    return template_ ? template_->parser(rendered_, options_) : chat::OutputParser();
  }

  const PromptImages& images() const { return images_; }
  bool starts_turn() const { return templated_ && !rendered_.continued; }

 private:
  [[noreturn]] void lacks(std::string_view ability) const {
    throw Unsupported(fmt::format("{} does not support {}", model_->name, ability));
  }

  void take_chat(const Chat& chat, std::vector<std::string>& warnings) {
    if (chat.messages.empty()) fail(Failure::usage, "there are no messages");
    template_ = model_->chat_template(chat.go_template);
    templated_ = chat.go_template || !model_->template_source.empty();
    if (!chat.tools.empty() && !template_->abilities().tools) lacks("tools");
    if (chat.think.value_or(false) && !template_->abilities().thinking) lacks("thinking");
    options_ = {chat.tools, chat.tool_choice, chat.think, chat.effort, chat.template_variables};
    // Earlier tokens hold the model's own messages already.
    const store::Definition only_system{.system = model_->definition.system};
    messages_ = with_opening(chat.earlier.empty() ? model_->definition : only_system, chat.messages);
    images_ = PromptImages(messages_, *model_->weights.graph, model_->name);
    if (!templated_ && std::ranges::count(messages_, "system", &chat::Message::role) > 0) {
      warnings.emplace_back("the system message is ignored, because the model has no chat template");
    }
  }

  // A template that refuses a conversation, as for roles that do not alternate, blames the request.
  std::vector<text::Segment> segments_of(std::span<const chat::Message> messages) {
    try {
      rendered_ = template_->render(messages, options_);
    } catch (const Error& error) {
      fail(Failure::usage, "{}", error.what());
    }
    return images_.with_tokens(std::exchange(rendered_.segments, {}));
  }

  std::vector<Token> fill_in(const Infill& infill, int context) const {
    const bool by_template = model_->own_template && model_->own_template->abilities().insert;
    if (!by_template || (!infill.files.empty() && model_->infill.usable())) {
      return encode_infill(infill, model_->infill, *model_->tokenizer, context);
    }
    std::string prefix;
    for (const auto& [name, text] : infill.files) prefix += fmt::format("{}\n{}\n", name, text);
    prefix += infill.prefix + infill.middle;
    return encode_text(model_->own_template->render_insert(prefix, infill.suffix), *model_->tokenizer, context);
  }

  const OpenModel* model_;
  const Prompt* prompt_;
  std::shared_ptr<const chat::ChatTemplate> template_;  // this and the rest are a chat's
  bool templated_ = false;
  std::vector<chat::Message> messages_;
  PromptImages images_;
  chat::Options options_;
  chat::Prompt rendered_;  // without its segments
};

void check_limits(const Generation& job) {
  const std::int64_t answers = std::ssize(job.prompts) * job.choices;
  if (job.prompts.empty()) fail(Failure::usage, "there is no prompt");
  if (answers < 1 || answers > max_answers) {
    fail(Failure::usage, "the request asks for {} answers, and can have from 1 to {}", answers, max_answers);
  }
  engine::check_top_logprobs(job.top_logprobs.value_or(0));
  if (job.schema && !job.grammar.empty()) fail(Failure::usage, "give either a schema or a grammar, not both");
}

std::vector<engine::TokenValue> bias_of(const Generation& job, const text::Tokenizer& tokenizer) {
  std::map<Token, float> sums;
  for (const auto& [what, value] : job.logit_bias) {
    if (!std::isfinite(value) && value != banned) fail(Failure::usage, "a logit bias cannot be {}", value);
    const auto* text = std::get_if<std::string>(&what);
    if (text != nullptr && text->size() > max_biased_text) {
      fail(Failure::usage, "a biased text has {} bytes; the limit is {}", text->size(), max_biased_text);
    }
    const std::vector<Token> tokens =
        text != nullptr ? tokenizer.encode(std::array{text::Segment{*text, true}}) : std::vector{std::get<Token>(what)};
    check_tokens(tokens, tokenizer);
    for (const Token token : tokens) sums[token] += value;
  }
  // Where a grammar is complete, nothing but an end can follow.
  if (job.ignore_end && !job.schema && job.grammar.empty()) {
    for (const Token token : tokenizer.end_tokens()) sums[token] = banned;
  }
  std::vector<engine::TokenValue> bias;
  bias.reserve(sums.size());
  for (const auto& [token, value] : sums) bias.push_back({token, value});
  return bias;
}

// Each answer's parser has its own.
Bytes bytes_of_tools(const Prompt& prompt) {
  const auto* chat = std::get_if<Chat>(&prompt);
  if (chat == nullptr) return 0;
  Bytes bytes = 0;
  for (const chat::Tool& tool : chat->tools) {
    bytes += tool.description.size() + cost_of_schema_byte * json::dump(tool.parameters).size();
  }
  return bytes;
}

// One call of `generate`. The constructor finds all that is wrong with the request, so a bad one loads nothing.
class Generator {
 public:
  Generator(const Generation& job, const Listener& listener, Errand& errand)
      : job_(job), listener_(listener), errand_(errand), tokenizer_(*errand.model().tokenizer) {
    const OpenModel& model = errand.model();
    if (!model.abilities.completion)
      throw Unsupported(fmt::format("{} does not support generate: it gives embeddings or scores", model.name));
    const SamplingWishes& asked = job.sampling;
    const SamplingWishes& own = model.parameters.sampling;
    reading_.logprobs = job.top_logprobs.has_value();
    if (const auto& stop = asked.stop && !asked.stop->empty() ? asked.stop : own.stop) reading_.stop = *stop;
    if (const int most = asked.max_tokens.value_or(own.max_tokens.value_or(-1)); most >= 0) reading_.max_tokens = most;
    const text::AnswerStream checks_stop_strings(reading_.stop);

    common_.sampling = sampling_of(model, asked);
    common_.sampling.seed = errand.usage().seed = seed_for(asked.seed.value_or(own.seed.value_or(-1)));
    engine::check(common_.sampling);
    common_.end_tokens = end_tokens(tokenizer_, reading_.stop);
    common_.logit_bias = bias_of(job, tokenizer_);
    common_.top_logprobs = job.top_logprobs;
    for (const Prompt& prompt : job.prompts) prepare(prompt);
  }

  Answers run(const std::stop_token& stop) {
    const int bound = errand_.context();
    scheduler::Turn& turn = errand_.acquire(stop);
    for (Prepared& prompt : prompts_) {
      const bool fits = prompt.fitted.dropped == 0 && std::ssize(prompt.fitted.tokens) <= errand_.context();
      if (errand_.context() < bound && !fits) prompt.fitted = prompt.layout.fit(room());
    }
    for (const Prepared& prompt : prompts_) submit(prompt, turn);

    bool started = false;
    for (std::size_t open = answers_.size(); open > 0;) {
      const scheduler::Event event = turn.next();
      if (result_.answers.at(event.id).ending) continue;
      count(event);
      if (!std::exchange(started, true) && listener_.started) listener_.started(usage_at_start());
      Delta delta = answers_[event.id].reader.take(event);
      delta.index = static_cast<int>(event.id);
      if (delta.ending) {
        if (!event.finish) turn.cancel(event.id);
        --open;
      }
      if (listener_.delta && (delta.ending || delta.has_content())) listener_.delta(delta);
      if (listener_.delta) delta.logprobs.clear();
      append(delta, result_.answers[event.id]);
    }
    if (std::ranges::count(result_.answers, Ending::context_full, &Delta::ending) > 0) {
      errand_.usage().warnings.push_back(context_full_warning(errand_.context()));
    }
    result_.prompt = std::move(prompts_.front().fitted.tokens);
    std::erase_if(result_.prompt, [](Token token) { return token < 0; });
    result_.usage = errand_.finish();
    return std::move(result_);
  }

 private:
  struct Prepared {
    Layout layout;
    Fitted fitted;
    std::string grammar;
  };

  struct Answer {
    AnswerReader reader;
    int prompt_done = 0;
    int reused = 0;
    int drafted = 0;
    int accepted = 0;
  };

  Room room() const { return {errand_.context(), job_.truncate, reading_.max_tokens}; }

  void prepare(const Prompt& prompt) {
    std::vector<std::string>& warnings = errand_.usage().warnings;
    Layout layout(errand_.model(), prompt, warnings);
    Fitted fitted = layout.fit(room());
    if (fitted.tokens.empty()) fail(Failure::usage, "the prompt is empty");
    grammar::Converted converted = layout.grammar(job_);
    const bool known = !prompts_.empty() && prompts_.back().grammar == converted.gbnf;
    if (!converted.gbnf.empty() && !known) {
      grammar::check(converted.gbnf, &tokenizer_);
      warnings.insert(warnings.end(), converted.warnings.begin(), converted.warnings.end());
    }
    prompts_.push_back({std::move(layout), std::move(fitted), std::move(converted.gbnf)});
    if (!listener_.reserve) return;
    listener_.reserve(static_cast<Bytes>(job_.choices) * (bytes_of_copy(prompts_.back()) + bytes_of_tools(prompt)));
  }

  // What each answer to the prompt holds for itself.
  Bytes bytes_of_copy(const Prepared& prompt) const {
    Bytes bytes = std::span(prompt.fitted.tokens).size_bytes() + prompt.grammar.size();
    for (const std::string& stop : reading_.stop) bytes += cost_of_stop_byte * stop.size();
    return bytes + std::span(common_.logit_bias).size_bytes();
  }

  void submit(const Prepared& prompt, scheduler::Turn& turn) {
    const int size = static_cast<int>(prompt.fitted.tokens.size());
    errand_.report_dropped(prompt.fitted.dropped, "the oldest turns");
    reading_.drop_leading_space = prompt.layout.starts_turn() && tokenizer_.adds_leading_space();
    for (int choice = 0; choice < job_.choices; ++choice) {
      engine::Request request = common_;
      request.id = answers_.size();
      request.prompt = prompt.fitted.tokens;
      prompt.layout.images().attach(request);
      request.grammar = prompt.grammar;
      request.sampling.seed += static_cast<std::uint64_t>(choice);
      request.max_tokens = std::min(reading_.max_tokens.value_or(errand_.context()), errand_.context() - size);
      result_.answers.push_back({.index = static_cast<int>(request.id)});
      answers_.push_back({AnswerReader(tokenizer_, reading_, prompt.layout.parser())});
      turn.submit(std::move(request));
    }
  }

  Usage usage_at_start() const {
    Usage usage = errand_.usage();
    usage.prompt_tokens = 0;
    for (const Prepared& prompt : prompts_) usage.prompt_tokens += static_cast<int>(prompt.fitted.tokens.size());
    return usage;
  }

  // As the events come, so that the totals hold the work of a request that is broken off too.
  void count(const scheduler::Event& event) {
    Usage& usage = errand_.usage();
    Answer& answer = answers_[event.id];
    if (event.id % static_cast<std::uint64_t>(job_.choices) == 0) {
      usage.prompt_tokens += event.prompt_done - std::exchange(answer.prompt_done, event.prompt_done);
      usage.reused_tokens += event.prompt_reused - std::exchange(answer.reused, event.prompt_reused);
    }
    usage.drafted_tokens += event.drafted - std::exchange(answer.drafted, event.drafted);
    usage.accepted_tokens += event.accepted - std::exchange(answer.accepted, event.accepted);
    if (event.token) ++usage.answer_tokens;
    clock_.record(event);
    usage.prompt_time = clock_.prompt_time();
    usage.answer_time = clock_.answer_time();
  }

  const Generation& job_;
  const Listener& listener_;
  Errand& errand_;
  const text::Tokenizer& tokenizer_;
  Reading reading_;
  engine::Request common_;
  std::vector<Prepared> prompts_;
  std::vector<Answer> answers_;  // by their requests' ids
  AnswerClock clock_;
  Answers result_;
};

}  // namespace

engine::Sampling sampling_of(const Model& model, const SamplingWishes& wishes) {
  return overlaid(overlaid(wishes.defaults, model.parameters.sampling), wishes);
}

Answers Service::generate(const Generation& job, const Listener& listener, const std::stop_token& stop) {
  check_limits(job);
  Errand errand(*state_, job.target);
  return Generator(job, listener, errand).run(stop);
}

Rendered Service::render(const Target& target, const Prompt& prompt) {
  const std::shared_ptr<const OpenModel> model = state_->open(target);
  std::vector<std::string> warnings;
  Layout layout(*model, prompt, warnings);
  std::vector<Token> tokens = layout.fit({.context = plan::max_context}).tokens;
  return {layout.text(tokens), std::move(tokens)};
}

}  // namespace snug::service
