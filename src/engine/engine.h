// Carries out a plan: runs several sequences in shared passes over the weights.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/progress.h"
#include "base/token.h"
#include "engine/grant.h"
#include "engine/sampling.h"
#include "graph/graph.h"
#include "memory/ledger.h"
#include "os/file.h"
#include "plan/plan.h"

namespace snug::engine {

class Circuit;

using RequestId = std::uint64_t;

// What a request is for. All but an answer end with the prompt.
enum class Output { answer, embedding, score };

// Stands in a prompt for each of the tokens of a request's image.
constexpr Token image_token(std::size_t index) { return -1 - static_cast<Token>(index); }

struct Image {
  std::shared_ptr<const std::string> file;
  std::string digest;  // of the file: images with the same one are taken to be the same
};

// The next token depends only on the tokens before it and on `sampling`. So to replay a broken-off answer, submit the
// request again with the answer so far appended to the prompt.
struct Request {
  RequestId id = 0;
  std::vector<Token> prompt;
  Sampling sampling;
  std::optional<int> max_tokens;
  std::vector<Token> end_tokens;
  std::vector<TokenValue> logit_bias;  // added before anything else; minus infinity bans a token
  std::string grammar;                 // GBNF that the answer must follow, if any
  int answered = 0;                    // in a replay, how many of the prompt's last tokens are the answer so far
  std::optional<int> top_logprobs;     // asks for each token's log probability, and for this many of the likeliest
  Output output = Output::answer;
  int second_text = 0;  // where it starts, if the prompt is a pair of texts to score
  std::vector<Image> images;
  std::vector<Token> dictated;      // the whole answer, if it is not to be drawn: for its log probabilities
  std::optional<int> most_drafted;  // in a pass, if fewer than the plan allows
  bool profiled = false;            // asks for the laps of its passes
};

enum class Finish { stop, length };

// What one pass did for one request. A pass that accepts drafted tokens gives one event for each token, in order.
struct Event {
  RequestId id = 0;
  int prompt_done = 0;            // the prompt's tokens that are now in the KV cache, reused ones included
  std::optional<Token> token;     // never an end token
  std::optional<Finish> finish;   // the request is over
  std::span<const float> logits;  // what the token or the stop was drawn from
  int prompt_reused = 0;          // how many of the prompt's tokens were in the KV cache when the request began
  int drafted = 0;                // how many tokens were checked ahead for the request so far
  int accepted = 0;               // and how many of those were right
  float logprob = 0;
  std::span<const TokenValue> top_logprobs;  // both of the model's own logits, before any bias, penalty or grammar
  std::span<const float>
      pooled;              // with `finish`: the embedding, not normalised, or a score for each of the model's classes
  std::string_view error;  // with `finish`: why this one request has failed, such as a dead end in its grammar
  std::span<const float> laps;  // in a profiled pass's first event: its seconds, as stopwatch.h orders them
};

// A small model with the same tokenizer, which proposes tokens.
struct DraftModel {
  const graph::Graph* graph = nullptr;  // must outlive the engine
  std::vector<os::InputFile> files;
};

enum class Pass { model, draft_model };

// Speculation changes the number of passes, and nothing else. The plan's `draft_tokens` turns it on.
struct Speculation {
  std::optional<DraftModel> model;  // the one that the plan was made with
  std::optional<int> length;        // to draft this many tokens wherever that is possible, whether it pays or not
  std::function<double(Pass, double measured)> seconds;  // what a pass is taken to have cost, if not its time
};

// Not thread-safe. A finished request leaves its KV cache behind, for the next one that starts with the same tokens.
class Engine {
 public:
  // Loads the weights. `model` must outlive the engine. Throws Failure::memory if the machine no longer has the room.
  // With a spread plan, `model` is the leader's share, and the circuit leads to the others and outlives the engine.
  Engine(const graph::Graph& model, std::vector<os::InputFile> files, const plan::Plan& plan,
         const Progress& progress = ignore_progress, std::function<memory::Room()> read_room = memory::read_host_room,
         Speculation speculation = {}, Circuit* circuit = nullptr);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // Throws, and changes nothing, when the prompt is empty or longer than the context, or a value is out of range.
  void submit(Request request);

  // No further event comes for it. An unknown id is ignored.
  void cancel(RequestId id);

  bool idle() const;

  // Runs one pass. The events last until the next call. Throws Failure::memory when the machine has lost the room
  // that one sequence needs; the engine is then as it was.
  std::span<const Event> step();

  // Follows the machine's free memory, as every step does. To be called a few times a second while idle.
  void tend();

  // To get under it, idle caches but the latest go, then weights, and then that cache too. Weights come back with
  // `tend`. A step that would pass it throws GrantUsedUp.
  void grant(const Grant& grant);
  void read_holding(Holding& holding) const;

  const memory::Ledger& ledger() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::engine
