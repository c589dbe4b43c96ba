// A model's engine in a process of its own, so that a kill or a crash costs that process and not the answer.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/error.h"
#include "base/progress.h"
#include "engine/engine.h"
#include "os/channel.h"
#include "plan/plan.h"
#include "scheduler/ceilings.h"
#include "scheduler/model_files.h"

namespace snug::scheduler {

// When this is the program's only argument, main must return worker_main() before it does anything else.
inline constexpr std::string_view worker_argument = "--internal-worker";
int worker_main();

// An engine::Event, as it comes from the worker.
struct Event {
  engine::RequestId id = 0;
  int prompt_done = 0;
  std::optional<Token> token;
  std::optional<engine::Finish> finish;
  std::chrono::steady_clock::time_point pass_start;  // both read in the worker
  std::chrono::steady_clock::time_point pass_end;
  int prompt_reused = 0;
  int drafted = 0;  // both count on across a restart
  int accepted = 0;
  float logprob = 0;
  std::vector<engine::TokenValue> top_logprobs;
  std::vector<float> pooled;
  std::vector<float> laps;
};

// One request has failed and is over. The others go on.
class RequestError : public Error {
 public:
  RequestError(engine::RequestId id, const Error& error) : Error(error), id_(id) {}
  engine::RequestId id() const { return id_; }

 private:
  engine::RequestId id_;
};

// A request that has begun.
struct Unfinished {
  engine::Request rest;   // what a new process needs to go on: the answer so far is part of its prompt
  int prompt_tokens = 0;  // as the caller gave it
  Event latest;           // as the caller was given it
  bool replayed = false;
};

// All are called on the caller's thread, from the constructor or from `next`, and may throw.
struct WorkerHooks {
  // Called at least ten times a second while the model loads, so that a throw can stop the load.
  Progress progress = ignore_progress;
  // Gets one sentence for each lost process, and for what another host has to tell.
  std::function<void(std::string_view)> notice;
  // Plans for a restart, once the lost worker's memory is back. Without it the old plan is used again.
  // If it throws Failure::memory, it is asked again for some two seconds before that error stands.
  std::function<plan::Plan(const Ceilings&)> replan;
  // Tells when the host's ceiling has had its time.
  std::function<std::chrono::steady_clock::time_point()> now = std::chrono::steady_clock::now;

  // For a worker that shares the memory with others.
  std::function<void(int process)> started;
  std::function<engine::Grant()> loaded;                                  // gives a process its first grant
  std::function<void(const engine::Holding&, bool answers_grant)> holds;  // each grant is answered once, in order
  const os::Bell* bell = nullptr;                                         // ends the wait in `next`
};

// When the process dies or runs out of memory, a new one takes over its requests and no token is lost or repeated.
// recovery.h has the rules. A plan that the host's shortage has slowed is replaced in the same way once that is over.
// Not thread-safe. The process dies with the thread that started it, so use a Worker on one thread that outlives it.
class Worker {
 public:
  // Returns when the model is loaded. `draft` is the model of the plan's Wishes::draft, if it had one.
  Worker(ModelFiles model, plan::Plan plan, WorkerHooks hooks = {}, ModelFiles draft = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  // Does not wait: if the engine refuses the request, `next` throws a RequestError.
  void submit(engine::Request request);

  // No further event comes for it. An unknown id is ignored.
  void cancel(engine::RequestId id);

  // Cancels every request, and returns what lets this Worker or another go on with it.
  std::vector<Unfinished> withdraw();
  void resume(Unfinished request);

  // Does not wait. It holds for the present process.
  void grant(const engine::Grant& grant);

  // Returns nothing when the time is up, a signal has arrived or the bell has rung; only a restart takes longer.
  // Any Error but a RequestError has ended every request. A later request starts a new process.
  std::optional<Event> next(std::chrono::milliseconds timeout);

  // The plan in force, which a restart may have replaced.
  const plan::Plan& plan() const;

  // The most that the process had held when the load, or the latest request, finished.
  Bytes peak_resident_bytes() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace snug::scheduler
