// From a worker's events to the pieces of an answer.
#pragma once

#include <chrono>

#include "chat/output_parser.h"
#include "service/request.h"
#include "text/answer_stream.h"
#include "text/tokenizer.h"

namespace snug::service {

struct Reading {
  std::vector<std::string> stop;
  bool drop_leading_space = false;
  bool logprobs = false;
  std::optional<int> max_tokens;  // an answer that is cut short sooner has met the context's end
};

// With log probabilities, text is held back to a token's end, so that a piece has those of its own tokens. The tokens
// of a stop string have none.
class AnswerReader {
 public:
  AnswerReader(const text::Tokenizer& tokenizer, const Reading& reading, chat::OutputParser parser = {});

  // The piece is empty while all is held back. After one with an `ending`, the request is to be cancelled.
  Delta take(const scheduler::Event& event);

  // What is held back, of an answer that will get no more events.
  Delta break_off();

 private:
  void add_token(Token token, const scheduler::Event& event);
  void pass_on();
  void add(chat::Parsed parsed);
  Ending ending(std::optional<engine::Finish> finish) const;

  const text::Tokenizer* tokenizer_;
  bool logprobs_;
  std::optional<int> max_tokens_;
  text::AnswerStream stream_;
  chat::OutputParser parser_;
  int tokens_ = 0;
  std::string unparsed_;
  std::vector<Logprobs> unparsed_logprobs_;
  Delta next_;
};

// Appends a piece to the answer so far.
void append(const Delta& piece, Delta& whole);

std::string context_full_warning(int context);

// Times the prompt up to the first token, and the answer from there to the last.
class AnswerClock {
 public:
  void record(const scheduler::Event& event);

  Seconds prompt_time() const { return prompt_end_ - start_.value_or(prompt_end_); }
  Seconds answer_time() const { return answer_time_; }

 private:
  std::optional<std::chrono::steady_clock::time_point> start_;
  std::chrono::steady_clock::time_point prompt_end_;
  bool answering_ = false;
  Seconds answer_time_{};
};

}  // namespace snug::service
