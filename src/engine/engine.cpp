#include "engine/engine.h"

#include <algorithm>

#include "base/error.h"
#include "engine/devices.h"
#include "engine/sampler.h"
#include "engine/sequences.h"
#include "plan/needs.h"

namespace snug::engine {

struct Engine::State {
  State(const graph::Graph& graph, std::vector<os::InputFile> parts, const plan::Plan& plan, const Progress& progress,
        std::function<memory::Room()> read_room)
      : model(graph),
        files(std::move(parts)),
        context(plan.context),
        request_bytes(plan::request_bytes(plan)),
        ledger(plan.devices.at(0).peak, std::move(read_room)),
        sampler_reservation(ledger.reserve(memory::Tag::scratch, plan::sampler_bytes(graph))),
        cached_tokens_reservation(ledger.reserve(memory::Tag::requests, sizeof(Token) * plan.parallel * plan.context)),
        sampler(graph.vocabulary),
        pool(plan.threads),
        devices(graph, files, plan, pool, ledger),
        sequences(devices, plan) {
    tokens.reserve(static_cast<std::size_t>(plan.batch_tokens));
    runs.reserve(static_cast<std::size_t>(plan.parallel));
    output_rows.reserve(runs.capacity());
    events.reserve(runs.capacity());
    devices.load(progress);
    devices.become_elastic();
  }

  void check_request(const Request& request) const {
    check(request.sampling);
    if (sequences.has(request.id)) fail(Failure::usage, "request {} is already running", request.id);
    if (request.max_tokens.value_or(0) < 0)
      fail(Failure::usage, "an answer cannot have {} tokens", *request.max_tokens);
    if (request.prompt.empty()) fail(Failure::usage, "the prompt is empty");
    if (std::ssize(request.prompt) > context) {
      fail("the prompt has {} tokens, and the context holds {}", request.prompt.size(), context);
    }
    for (const Token token : request.prompt) {
      if (token < 0 || token >= model.vocabulary) {
        fail("the prompt has the token {}, but the model has weights for only {} tokens", token, model.vocabulary);
      }
    }
  }

  void run(std::span<const Share> shares) {
    tokens.clear();
    runs.clear();
    output_rows.clear();
    for (const auto& [sequence, count] : shares) {
      const int position = static_cast<int>(sequence->cached.size());
      const auto first = sequence->job->request.prompt.begin() + position;
      runs.push_back({sequence->index, position, static_cast<int>(tokens.size()), count});
      tokens.insert(tokens.end(), first, first + count);
      if (position + count == sequence->job->size()) output_rows.push_back(static_cast<int>(tokens.size()) - 1);
    }
    devices.run({tokens, runs, output_rows});
  }

  // Changes no sequence, so a failure to sample leaves all as they were.
  void decide(std::span<const Share> shares) {
    events.clear();
    int output = 0;
    for (const auto& [sequence, count] : shares) {
      const Job& job = *sequence->job;
      const int done = static_cast<int>(sequence->cached.size()) + count;
      Event& event = events.emplace_back(Event{.id = job.request.id, .prompt_done = std::min(done, job.prompt_size)});
      event.prompt_reused = job.prompt_reused;
      if (done < job.size()) continue;
      event.logits = devices.logits(output++);
      if (job.size() + 1 >= job.end_size) event.finish = Finish::length;
      if (job.size() == job.end_size) continue;
      const Token token = sampler.sample(event.logits, job.request.prompt, job.request.sampling);
      if (std::ranges::find(job.request.end_tokens, token) != job.request.end_tokens.end()) {
        event.finish = Finish::stop;
      } else {
        event.token = token;
      }
    }
  }

  void commit(std::span<const Share> shares) {
    for (std::size_t i = 0; i < shares.size(); ++i) {
      Sequence& sequence = *shares[i].sequence;
      const auto first = tokens.begin() + runs[i].first_row;
      sequence.cached.insert(sequence.cached.end(), first, first + runs[i].rows);
      if (events[i].token) sequence.job->request.prompt.push_back(*events[i].token);
      if (events[i].finish) sequences.release(sequence);
    }
  }

  const graph::Graph& model;
  const std::vector<os::InputFile> files;
  const int context;
  const Bytes request_bytes;
  memory::Ledger ledger;
  memory::Reservation sampler_reservation;
  memory::Reservation cached_tokens_reservation;
  Sampler sampler;
  cpu::ThreadPool pool;
  Devices devices;
  Sequences sequences;

  std::vector<Token> tokens;
  std::vector<graph::Run> runs;
  std::vector<int> output_rows;
  std::vector<Event> events;
};

Engine::Engine(const graph::Graph& model, std::vector<os::InputFile> files, const plan::Plan& plan,
               const Progress& progress, std::function<memory::Room()> read_room, Speculation /*speculation*/)
    : state_(std::make_unique<State>(model, std::move(files), plan, progress, std::move(read_room))) {}

Engine::~Engine() = default;

void Engine::submit(Request request) {
  state_->check_request(request);
  Job job{.prompt_size = static_cast<int>(request.prompt.size())};
  job.end_size =
      job.prompt_size + std::min(request.max_tokens.value_or(state_->context), state_->context - job.prompt_size);
  const Bytes bytes = sizeof(Token) * job.end_size;
  // Requests must not take the room that the plan promised to the KV cache.
  if (state_->ledger.used(memory::Tag::requests) + bytes > state_->request_bytes) {
    fail(Failure::memory, "too many requests are waiting: they hold {}",
         format_bytes(state_->ledger.used(memory::Tag::requests)));
  }
  job.reservation = state_->ledger.reserve(memory::Tag::requests, bytes);
  job.request = std::move(request);
  job.request.prompt.reserve(static_cast<std::size_t>(job.end_size));
  state_->sequences.enqueue(std::move(job));
}

void Engine::cancel(RequestId id) { state_->sequences.cancel(id); }

bool Engine::idle() const { return state_->sequences.idle(); }

void Engine::tend() {
  if (state_->devices.tend()) state_->sequences.drop_old_caches();
}

std::span<const Event> Engine::step() {
  tend();
  const std::span<const Share> shares = state_->sequences.next_pass();
  if (shares.empty()) return {};
  state_->run(shares);
  state_->decide(shares);
  state_->commit(shares);
  return state_->events;
}

const memory::Ledger& Engine::ledger() const { return state_->ledger; }

}  // namespace snug::engine
