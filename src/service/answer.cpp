#include "service/answer.h"

#include <utility>

namespace snug::service {
namespace {

template <typename T>
void extend(std::vector<T>& list, const std::vector<T>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

}  // namespace

AnswerReader::AnswerReader(const text::Tokenizer& tokenizer, const Reading& reading, chat::OutputParser parser)
    : tokenizer_(&tokenizer),
      logprobs_(reading.logprobs),
      max_tokens_(reading.max_tokens),
      stream_(reading.stop, reading.drop_leading_space),
      parser_(std::move(parser)) {}

Delta AnswerReader::take(const scheduler::Event& event) {
  if (event.token) add_token(*event.token, event);
  if (!logprobs_ || !stream_.holds_back()) pass_on();
  if (event.finish || stream_.stopped() || parser_.complete()) {
    Delta last = break_off();
    last.ending = ending(event.finish);
    last.stop_string = stream_.stop_string();
    return last;
  }
  return next_.has_content() ? std::exchange(next_, {}) : Delta();
}

Delta AnswerReader::break_off() {
  unparsed_ += stream_.finish();
  pass_on();
  add(parser_.finish());
  return std::exchange(next_, {});
}

void AnswerReader::add_token(Token token, const scheduler::Event& event) {
  ++tokens_;
  next_.tokens.push_back(token);
  unparsed_ += stream_.push(parser_.piece(*tokenizer_, token));
  if (!logprobs_) return;
  const auto likelihood = [&](Token id, float logprob) {
    const std::string_view piece = tokenizer_->piece(id);
    return Likelihood{id, std::string(piece.empty() ? tokenizer_->spelling(id) : piece), logprob};
  };
  Logprobs& entry = unparsed_logprobs_.emplace_back();
  entry.chosen = {token, std::string(tokenizer_->piece(token)), event.logprob};
  for (const auto& [id, logprob] : event.top_logprobs) entry.top.push_back(likelihood(id, logprob));
}

void AnswerReader::pass_on() {
  std::size_t start = 0;
  for (Logprobs& entry : unparsed_logprobs_) {
    if (stream_.stopped() && start >= unparsed_.size()) break;
    start += entry.chosen.bytes.size();
    next_.logprobs.push_back(std::move(entry));
  }
  unparsed_logprobs_.clear();
  add(parser_.push(std::exchange(unparsed_, {})));
}

void AnswerReader::add(chat::Parsed parsed) {
  append({.reasoning = std::move(parsed.reasoning),
          .text = std::move(parsed.text),
          .tool_calls = std::move(parsed.tool_calls)},
         next_);
}

Ending AnswerReader::ending(std::optional<engine::Finish> finish) const {
  if (finish == engine::Finish::length && !stream_.stopped() && !parser_.complete()) {
    return tokens_ == max_tokens_ ? Ending::token_limit : Ending::context_full;
  }
  if (parser_.has_called()) return Ending::tool_calls;
  return stream_.stopped() ? Ending::stop_string : Ending::end_token;
}

void append(const Delta& piece, Delta& whole) {
  whole.reasoning += piece.reasoning;
  whole.text += piece.text;
  extend(whole.tool_calls, piece.tool_calls);
  extend(whole.tokens, piece.tokens);
  extend(whole.logprobs, piece.logprobs);
  whole.ending = piece.ending;
  whole.stop_string = piece.stop_string;
}

std::string context_full_warning(int context) {
  return fmt::format("the answer stopped at the end of the context, {} tokens", context);
}

void AnswerClock::record(const scheduler::Event& event) {
  if (!start_) start_ = event.pass_start;
  if (!answering_) {
    prompt_end_ = event.pass_end;
    answering_ = event.token.has_value();
  } else if (event.token) {
    answer_time_ = event.pass_end - prompt_end_;
  }
}

}  // namespace snug::service
