#include "engine/engine.h"

#include <algorithm>
#include <forward_list>

#include "base/error.h"
#include "engine/constraints.h"
#include "engine/devices.h"
#include "engine/images.h"
#include "engine/pooler.h"
#include "engine/sampler.h"
#include "engine/sequences.h"
#include "engine/speculator.h"
#include "engine/stagger.h"
#include "plan/needs.h"
#include "plan/spread.h"

namespace snug::engine {
namespace {

// A spread model's devices take a pass in parcels, so it may be longer than their batch.
plan::Plan for_whole_passes(plan::Plan plan) {
  if (plan::is_spread(plan)) plan.batch_tokens = plan.spread->pass_tokens;
  return plan;
}

}  // namespace

struct Engine::State {
  State(const graph::Graph& graph, std::vector<os::InputFile> parts, const plan::Plan& plan, const Progress& progress,
        std::function<memory::Room()> read_room, Speculation speculation, Circuit* circuit)
      : model(graph),
        files(std::move(parts)),
        context(plan.context),
        request_bytes(plan::request_bytes(plan)),
        ledger(plan.devices.at(0).peak, std::move(read_room)),
        sampler_reservation(ledger.reserve(memory::Tag::scratch, plan::sampler_bytes(graph))),
        cached_tokens_reservation(ledger.reserve(memory::Tag::requests, sizeof(Token) * plan.parallel * plan.context)),
        sampler(graph.vocabulary),
        constraints(graph, files.at(0), plan.parallel, ledger),
        pooler(graph, plan, ledger),
        pool(plan.threads),
        devices(graph, files, plan, pool, ledger),
        images(graph, plan, files, pool, ledger),
        sequences(devices, for_whole_passes(plan),
                  {.free_spare = [this] { return speculator.drop_caches(); },
                   .rolled_back = [this] { speculator.follow_caches(); },
                   .limit = [this](auto running, auto wanted) { return images.limit(running, wanted); }}),
        speculator(std::move(speculation), graph, plan, sequences, sampler, pool, ledger, progress) {
    tokens.reserve(static_cast<std::size_t>(plan.batch_tokens));
    runs.reserve(static_cast<std::size_t>(plan.parallel));
    output_rows.reserve(static_cast<std::size_t>(plan::batch_limits(plan).outputs));
    events.reserve(output_rows.capacity());
    likeliest.reserve(output_rows.capacity() * max_top_logprobs);
    SNUG_ASSERT(plan::is_spread(plan) == (circuit != nullptr));
    if (circuit != nullptr) stagger.emplace(devices.lead(*circuit, plan), graph, plan);
    devices.load(progress);
    devices.become_elastic();
  }

  void check_request(const Request& request) const {
    check(request.sampling);
    check_top_logprobs(request.top_logprobs.value_or(0));
    if (request.answered < 0 || request.answered > std::ssize(request.prompt)) {
      fail(Failure::usage, "a prompt of {} tokens cannot hold an answer of {}", request.prompt.size(),
           request.answered);
    }
    pooler.check(request);
    if (sequences.has(request.id)) fail(Failure::usage, "request {} is already running", request.id);
    if (request.max_tokens.value_or(0) < 0)
      fail(Failure::usage, "an answer cannot have {} tokens", *request.max_tokens);
    if (request.prompt.empty()) fail(Failure::usage, "the prompt is empty");
    if (std::ssize(request.prompt) > context) {
      fail("the prompt has {} tokens, and the context holds {}", request.prompt.size(), context);
    }
    check_tokens(request.prompt, request.images.size());
    check_tokens(request.dictated, 0);
  }

  void check_tokens(std::span<const Token> given, std::size_t image_count) const {
    for (const Token token : given) {
      if (token <= image_token(image_count) || token >= model.vocabulary) {
        fail("the prompt has the token {}, but the model has weights for only {} tokens", token, model.vocabulary);
      }
    }
  }

  void stop_staggering() {
    if (stagger) stagger->stop();
  }

  std::span<const Share> next_pass() {
    try {
      return sequences.next_pass();
    } catch (const Error&) {
      stop_staggering();
      throw;
    }
  }

  void run(std::span<const Share> shares) {
    tokens.clear();
    runs.clear();
    output_rows.clear();
    for (std::size_t i = 0; i < shares.size(); ++i) {
      const auto& [sequence, count] = shares[i];
      const std::span<const Token> draft = speculator.draft(i);
      const int position = sequence->position();
      const int first_row = static_cast<int>(tokens.size());
      const auto first = sequence->job->request.prompt.begin() + position;
      runs.push_back({sequence->index, position, first_row, count + static_cast<int>(draft.size()),
                      sequence->job->request.second_text});
      tokens.insert(tokens.end(), first, first + count);
      tokens.insert(tokens.end(), draft.begin(), draft.end());
      if (position + count < sequence->job->size() || is_pooled(*sequence->job)) continue;
      for (int row = first_row + count - 1; row < std::ssize(tokens); ++row) output_rows.push_back(row);
    }
    pooler.ask(shares, runs, output_rows);
    const graph::Batch batch{tokens, runs, output_rows, images.sights(shares, runs)};
    sequences.note_pass(static_cast<int>(tokens.size()), speculator.run(devices, batch));
  }

  // Nothing ends the answer. Throws Failure::usage if it can neither go on nor end.
  std::optional<Token> next_token(const Sequence& sequence, std::span<const Token> history,
                                  std::span<const float> logits) {
    const Job& job = *sequence.job;
    const Request& request = job.request;
    if (!request.dictated.empty()) return job.dictated_from(static_cast<int>(history.size())).front();
    Steering steering{request.logit_bias};
    if (job.constraint) {
      const std::span<const Token> answer = history.subspan(job.prompt_size - request.answered);
      steering.filter = &constraints.after(sequence.index, *job.constraint, answer, request.end_tokens);
    }
    const std::optional<Token> token = sampler.sample(logits, history, request.sampling, steering);
    if (!token && !job.constraint) fail(Failure::usage, "the logit bias bans every token");
    if (!token && !steering.filter->may_end()) {
      fail(Failure::usage, "the grammar has reached a dead end: it allows no token{} after the answer so far",
           request.logit_bias.empty() ? "" : " that the logit bias leaves");
    }
    return token && std::ranges::find(request.end_tokens, *token) == request.end_tokens.end() ? token : std::nullopt;
  }

  // Draws the token that follows the history.
  void draw(const Sequence& sequence, std::span<const Token> history, Event& event) {
    const Job& job = *sequence.job;
    if (std::ssize(history) + 1 >= job.end_size) event.finish = Finish::length;
    if (std::ssize(history) == job.end_size) return;
    try {
      event.token = next_token(sequence, history, event.logits);
    } catch (const Error& error) {
      if (error.failure() != Failure::usage) throw;
      event.error = errors.emplace_front(error.what());
    }
    if (!event.token) {
      event.finish = Finish::stop;
    } else if (job.request.top_logprobs) {
      const std::size_t first = likeliest.size();
      event.logprob = sampler.log_probabilities(event.logits, *event.token, *job.request.top_logprobs, likeliest);
      event.top_logprobs = std::span(likeliest).subspan(first);
    }
  }

  // A drafted token stands only if it is the very one drawn there, and then the next row's logits are the plain run's.
  void check_draft(Sequence& sequence, std::span<const Token> draft, int first_output, const Event& common) {
    Job& job = *sequence.job;
    const std::size_t size = job.request.prompt.size();
    const Supposed supposed(job, draft);
    for (int right = 0;; ++right) {
      Event& event = events.emplace_back(common);
      event.logits = devices.logits(first_output + right);
      draw(sequence, supposed.tokens().first(size + right), event);
      const bool accepted = right < std::ssize(draft) && event.token == draft[right];
      event.drafted = job.drafted + static_cast<int>(draft.size());
      event.accepted = job.accepted + right + (accepted ? 1 : 0);
      if (!accepted) return;
    }
  }

  std::span<const Event> end_jobs_with_bad_images() {
    stop_staggering();
    events.clear();
    errors.clear();
    for (const Sequence& sequence : sequences.all()) {
      const std::string* fault = Images::fault_of(sequence);
      if (fault == nullptr) continue;
      events.push_back({.id = sequence.job->request.id, .finish = Finish::stop, .error = errors.emplace_front(*fault)});
      sequences.cancel(events.back().id);
    }
    return events;
  }

  // Changes no sequence, so a failure to sample leaves all as they were.
  void decide(std::span<const Share> shares) {
    events.clear();
    likeliest.clear();
    errors.clear();
    int output = 0;
    for (std::size_t i = 0; i < shares.size(); ++i) {
      Job& job = *shares[i].sequence->job;
      const int done = shares[i].sequence->position() + shares[i].tokens;
      const Event common{.id = job.request.id,
                         .prompt_done = std::min(done, job.prompt_size),
                         .prompt_reused = job.prompt_reused,
                         .drafted = job.drafted,
                         .accepted = job.accepted};
      if (done < job.size() || is_pooled(job)) {
        events.push_back(common);
      } else {
        check_draft(*shares[i].sequence, speculator.draft(i), output, common);
        output += 1 + static_cast<int>(speculator.draft(i).size());
      }
    }
  }

  void commit(std::span<const Share> shares) {
    auto event = events.begin();
    for (std::size_t i = 0; i < shares.size(); ++i) {
      Sequence& sequence = *shares[i].sequence;
      Job& job = *sequence.job;
      const std::size_t size = job.request.prompt.size();
      for (; event != events.end() && event->id == job.request.id; ++event) {
        if (event->token) job.request.prompt.push_back(*event->token);
      }
      const Event& last = *std::prev(event);
      const auto first = tokens.begin() + runs[i].first_row;
      sequence.cached.insert(sequence.cached.end(), first, first + shares[i].tokens + (last.accepted - job.accepted));
      job.drafted = last.drafted;
      job.accepted = last.accepted;
      speculator.learn(i, std::span(job.request.prompt).subspan(size));
      sequences.trim(sequence);
      if (last.finish) sequences.release(sequence);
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
  Constraints constraints;
  Pooler pooler;
  cpu::ThreadPool pool;
  Devices devices;
  Images images;
  Sequences sequences;
  Speculator speculator;
  std::optional<Stagger> stagger;

  std::vector<Token> tokens;
  std::vector<graph::Run> runs;
  std::vector<int> output_rows;
  std::vector<Event> events;
  std::vector<TokenValue> likeliest;  // the events point into these two
  std::forward_list<std::string> errors;
};

Engine::Engine(const graph::Graph& model, std::vector<os::InputFile> files, const plan::Plan& plan,
               const Progress& progress, std::function<memory::Room()> read_room, Speculation speculation,
               Circuit* circuit)
    : state_(std::make_unique<State>(model, std::move(files), plan, progress, std::move(read_room),
                                     std::move(speculation), circuit)) {}

Engine::~Engine() = default;

void Engine::submit(Request request) {
  state_->check_request(request);
  if (request.output != Output::answer) request.max_tokens = 0;
  if (const int dictated = static_cast<int>(request.dictated.size()); dictated > 0) {
    request.max_tokens = std::min(request.max_tokens.value_or(dictated), std::max(dictated - request.answered, 0));
  }
  Job job{.prompt_size = static_cast<int>(request.prompt.size())};
  job.end_size =
      job.prompt_size + std::min(request.max_tokens.value_or(state_->context), state_->context - job.prompt_size);
  request.logit_bias = sorted_bias(std::move(request.logit_bias), state_->model.vocabulary);
  if (!request.grammar.empty()) job.constraint = state_->constraints.compile(std::exchange(request.grammar, {}));
  const Bytes bytes =
      sizeof(Token) * (job.end_size + request.dictated.size()) + sizeof(TokenValue) * request.logit_bias.size();
  // Requests must not take the room that the plan promised to the KV cache.
  if (state_->ledger.used(memory::Tag::requests) + bytes > state_->request_bytes) {
    fail(Failure::memory, "too many requests are waiting: they hold {}",
         format_bytes(state_->ledger.used(memory::Tag::requests)));
  }
  job.reservation = state_->ledger.reserve(memory::Tag::requests, bytes);
  job.request = std::move(request);
  state_->pooler.prepare(job);
  state_->images.prepare(job);
  job.request.prompt.reserve(static_cast<std::size_t>(job.end_size));
  state_->sequences.enqueue(std::move(job));
}

void Engine::cancel(RequestId id) {
  if (state_->sequences.has(id)) state_->stop_staggering();
  state_->sequences.cancel(id);
}

bool Engine::idle() const { return state_->sequences.idle(); }

void Engine::tend() {
  if (state_->stagger && idle()) state_->stagger->rest();
  state_->images.tend();
  if (!state_->devices.tend()) return;
  state_->sequences.drop_old_caches();
  state_->speculator.follow_caches();
}

std::span<const Event> Engine::step() {
  tend();
  std::span<const Share> shares = state_->next_pass();
  if (!state_->images.work()) return state_->end_jobs_with_bad_images();
  const auto group = state_->stagger ? state_->stagger->next_group(shares) : std::nullopt;
  if (shares.empty()) return {};
  shares = group.value_or(shares);
  Stopwatch& stopwatch = state_->devices.stopwatch();
  stopwatch.stop();
  if (shares.front().sequence->job->request.profiled) stopwatch.start(state_->model.nodes.size());
  state_->speculator.propose(shares, group.has_value());
  stopwatch.lap(Lap::drafting);
  state_->run(shares);
  state_->decide(shares);
  stopwatch.lap(Lap::sampling);
  state_->events.front().laps = stopwatch.seconds();
  state_->pooler.gather(state_->devices, state_->events);
  state_->commit(shares);
  return state_->events;
}

void Engine::grant(const Grant& grant) {
  State& state = *state_;
  Devices& devices = state.devices;
  if (devices.host_bytes() > grant.host) {
    state.sequences.drop_old_caches();
    state.speculator.follow_caches();
  }
  if (devices.grant(grant)) return;
  state.sequences.drop_idle_caches();
  state.speculator.follow_caches();
  devices.grant(grant);
}

void Engine::read_holding(Holding& holding) const { state_->devices.read_holding(holding); }

const memory::Ledger& Engine::ledger() const { return state_->ledger; }

}  // namespace snug::engine
