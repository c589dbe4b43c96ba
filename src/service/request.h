// What every protocol's requests become, and what comes back.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "base/error.h"
#include "base/token.h"
#include "chat/message.h"
#include "engine/engine.h"
#include "json/value.h"
#include "scheduler/scheduler.h"

namespace snug::service {

using scheduler::Seconds;

class UnknownModel : public Error {
 public:
  explicit UnknownModel(const std::string& message) : Error(Failure::failed, message) {}
};

// The model cannot do what was asked: tools, thinking, images, infill, embeddings, answers.
class Unsupported : public Error {
 public:
  explicit Unsupported(const std::string& message) : Error(Failure::usage, message) {}
};

class TooLong : public Error {
 public:
  TooLong(std::int64_t tokens, int context, bool at_least = false);
  std::int64_t tokens() const { return tokens_; }
  int context() const { return context_; }

 private:
  std::int64_t tokens_;
  int context_;
};

struct Target {
  std::string model;  // a name in the store. Empty is the served file, or else the one model that is loaded
  scheduler::Needs needs;
  bool any_name = false;  // with a served file, a name that the store lacks means that file
};

// A prompt that is taken as it is: control tokens spelled in its text count.
using Raw = std::vector<std::variant<std::string, Token>>;

struct Chat {
  std::vector<chat::Message> messages;  // a last one from the assistant is continued
  std::vector<chat::Tool> tools;
  chat::ToolChoice tool_choice;
  std::optional<bool> think;  // on where the model can
  std::string effort;         // "low", "medium", "high", or empty
  json::Object template_variables;
  std::optional<std::string> go_template;  // in place of the model's
  std::vector<Token> earlier;              // Ollama's `context`, which goes before it all
};

struct Infill {
  std::string prefix;
  std::string suffix;
  std::string middle;  // the answer's start
  struct File {
    std::string name;
    std::string text;
  };
  std::vector<File> files;
};

using Prompt = std::variant<Chat, Raw, Infill>;

// What the request does not set comes from the model's parameters, and then from `defaults`.
struct SamplingWishes {
  engine::Sampling defaults;
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repeat_penalty;
  std::optional<float> presence_penalty;
  std::optional<float> frequency_penalty;
  std::optional<int> repeat_last_n;
  std::optional<std::int64_t> seed;  // -1 is random
  std::optional<int> max_tokens;     // -1 is no limit
  std::optional<std::vector<std::string>> stop;
};

struct Bias {
  std::variant<Token, std::string> what;  // a text stands for each of its tokens
  float value = 0;
};

inline constexpr std::int64_t max_answers = 256;  // to one request: its prompts times its choices

struct Generation {
  Target target;
  std::vector<Prompt> prompts;  // usually one
  int choices = 1;              // answers to each
  SamplingWishes sampling;
  std::vector<Bias> logit_bias;
  std::optional<int> top_logprobs;    // asks for log probabilities
  std::optional<json::Value> schema;  // {"type": "object"} asks for any JSON object
  std::string grammar;                // GBNF
  bool truncate = false;              // drop the oldest turns of a prompt that is too long
  bool ignore_end = false;            // go on past the model's end of the answer
};

struct Likelihood {
  Token token = 0;
  std::string bytes;  // may be part of a character
  float logprob = 0;
};

struct Logprobs {
  Likelihood chosen;
  std::vector<Likelihood> top;
};

enum class Ending { end_token, stop_string, tool_calls, token_limit, context_full };

// A piece of an answer, or all of one.
struct Delta {
  int index = 0;  // prompt * choices + choice
  std::string reasoning;
  std::string text;                        // valid UTF-8
  std::vector<chat::ToolCall> tool_calls;  // each is whole, and has an id
  std::vector<Token> tokens;
  std::vector<Logprobs> logprobs;
  std::optional<Ending> ending;  // on each answer's last piece
  std::string stop_string;       // that ended it

  bool has_content() const { return !reasoning.empty() || !text.empty() || !tool_calls.empty(); }
};

struct Usage {
  std::string model;  // as the request spelled it, or the name that stood in
  int context = 0;
  int prompt_tokens = 0;  // with the reused ones; each prompt counts once
  int reused_tokens = 0;
  int dropped_tokens = 0;  // by `truncate`
  int answer_tokens = 0;
  int drafted_tokens = 0;
  int accepted_tokens = 0;
  std::uint64_t seed = 0;
  Seconds total_time{};
  Seconds load_time{};
  Seconds prompt_time{};
  Seconds answer_time{};
  std::vector<std::string> warnings;
};

struct Answers {
  std::vector<Delta> answers;  // whole, by index
  std::vector<Token> prompt;   // the first, as it ran, but for its images
  Usage usage;
};

struct EmbeddingJob {
  Target target;
  std::vector<Raw> inputs;
  std::optional<int> dimensions;
  bool normalise = true;
  bool truncate = false;
};

struct Embeddings {
  std::vector<std::vector<float>> vectors;
  Usage usage;
};

struct RerankJob {
  Target target;
  std::string query;
  std::vector<std::string> documents;
  bool truncate = false;
};

struct Scores {
  std::vector<float> scores;  // logits, in the documents' order
  Usage usage;
};

}  // namespace snug::service
