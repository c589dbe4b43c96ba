// Carries out requests, whichever protocol they came in.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <stop_token>

#include "scheduler/scheduler.h"
#include "service/parameters.h"
#include "service/request.h"
#include "store/store.h"
#include "text/tokenizer.h"

namespace snug::service {

struct Settings {
  std::filesystem::path store;
  scheduler::Settings scheduler;

  // The MODEL of `snug serve MODEL`: the only files outside the store that a request can reach.
  struct Served {
    std::string name;
    std::vector<std::filesystem::path> files;
    store::Definition definition;
    std::vector<float> adapter_scales;  // as gguf::open takes them
  };
  std::optional<Served> served;
};

struct Abilities {
  bool completion = false;
  bool tools = false;
  bool thinking = false;
  bool insert = false;
  bool embedding = false;  // is made for it; a chat model embeds too
  bool rerank = false;
  bool vision = false;
};

// A model's header and definition, ready to turn text into tokens. Immutable. Its weights need not be loaded.
struct Model {
  std::string name;
  scheduler::Loadable weights;
  store::Definition definition;
  std::shared_ptr<const text::Tokenizer> tokenizer;
  std::string template_source;  // the one in use, Jinja or Go
  Abilities abilities;
  Parameters parameters;
};

// The request's wishes, over the model's parameters, over the request's defaults. The seed is not set.
engine::Sampling sampling_of(const Model& model, const SamplingWishes& wishes);

// Since the start.
struct Totals {
  std::uint64_t requests = 0;
  std::uint64_t prompt_tokens = 0;  // computed ones
  std::uint64_t reused_tokens = 0;
  std::uint64_t answer_tokens = 0;
  Seconds prompt_time{};
  Seconds answer_time{};
};

struct Listener {
  // The prompt is accepted, and the model is at work on it. An error before this can still have a status.
  std::function<void(const Usage&)> started;
  std::function<void(const Delta&)> delta;  // gets the log probabilities in place of the whole answers
  std::function<void(Bytes)> reserve;       // is asked before copies of the request are made, and may throw
};

struct Rendered {
  std::string text;
  std::vector<Token> tokens;
};

struct State;

// Thread-safe. Calls wait, and call their listeners, on the caller's thread. They throw the errors of request.h and
// scheduler.h, Failure::usage for a bad request, and Failure::memory for one that does not fit.
class Service {
 public:
  explicit Service(Settings settings);
  Service(const Service&) = delete;
  Service& operator=(const Service&) = delete;
  ~Service();

  Answers generate(const Generation& job, const Listener& listener, const std::stop_token& stop);
  // `accepted` is told, before the work, how many numbers there will be. It may throw.
  Embeddings embed(const EmbeddingJob& job, const std::function<void(std::size_t)>& accepted,
                   const std::stop_token& stop);
  Scores rerank(const RerankJob& job, const std::stop_token& stop);
  Usage load(const Target& target, const std::stop_token& stop);
  void unload(const Target& target);

  // From the store. Weights that go with the name are unloaded.
  void remove(std::string_view name);

  // These load no weights.
  std::shared_ptr<const Model> open(const Target& target);
  Rendered render(const Target& target, const Prompt& prompt);

  // The store's, and the served file.
  std::vector<store::Entry> list() const;

  const Settings& settings() const;
  const store::Store& store() const;  // with Reach::names
  scheduler::Scheduler& model_scheduler();
  scheduler::Snapshot snapshot() const;
  Totals totals() const;

 private:
  std::unique_ptr<State> state_;
};

}  // namespace snug::service
