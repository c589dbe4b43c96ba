#include "scheduler/worker.h"

#include <algorithm>
#include <map>
#include <thread>
#include <utility>

#include "os/memory.h"
#include "os/process.h"
#include "scheduler/messages.h"

namespace snug::scheduler {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr int max_replans = 8;
constexpr milliseconds replan_pause(250);
constexpr std::chrono::minutes review_pause(1);
constexpr std::chrono::seconds record_lag(2);  // a ceiling's record is written a moment later, and must be over too

struct Job : Unfinished {
  engine::RequestId callers_id = 0;
  Event before_replay;  // the latest from an earlier process
};

// A plan from before the host ran short, and when to look at going back to one like it.
struct Review {
  plan::Plan before;
  Clock::time_point due;
};

Loss loss_from(const os::Ending& ending) {
  const Cause kill = ending.for_memory ? Cause::killed_for_memory : Cause::killed;
  return {.cause = ending.killed ? kill : Cause::crashed,
          .held = ending.peak_resident,
          .message = "the model's process " + ending.description};
}

}  // namespace

struct Worker::State {
  Load load;
  WorkerHooks hooks;
  std::optional<os::ChildProcess> process;
  // The process knows requests by ids that are never used twice, so a cancelled one's late events match nothing.
  std::map<engine::RequestId, Job> jobs;
  engine::RequestId last_id = 0;
  Recovery recovery;
  std::optional<Review> review;
  Bytes peak = 0;
  std::string buffer;

  void send(const Command& command) {
    process->channel().send(encode(command, buffer));
    if (buffer.capacity() > MiB) std::string().swap(buffer);
  }

  // Deals with what any report can be. `loss` is set when the process is gone for a cause that a new one may escape.
  std::optional<Report> receive(milliseconds timeout, std::optional<Loss>& loss) {
    const std::optional<std::string_view> message = process->channel().receive(timeout, hooks.bell);
    if (!message) {
      if (process->channel().ended()) loss = loss_from(process->end());
      return std::nullopt;
    }
    Report report = decode_report(*message);
    if (const auto* reading = std::get_if<Peak>(&report)) peak = std::max(peak, reading->resident);
    if (const auto* notice = std::get_if<Notice>(&report); notice != nullptr && hooks.notice)
      hooks.notice(notice->sentence);
    if (const auto* held = std::get_if<Held>(&report)) hooks.holds(held->holding, held->answers_grant);
    if (const auto* failed = std::get_if<Failed>(&report); failed != nullptr && !failed->id) {
      throw Error(failed->failure, failed->message);
    }
    if (const auto* last_words = std::get_if<Loss>(&report)) {
      loss = *last_words;
      return std::nullopt;
    }
    return report;
  }

  // Returns why the process was lost, if it was.
  std::optional<Loss> try_to_load() {
    process.emplace(worker_argument);
    if (hooks.started) hooks.started(process->id());
    send(load);
    Loading latest{"loading", 0, load.plan.devices.empty() ? 0 : load.plan.devices.front().weights};
    for (std::optional<Loss> loss;;) {
      std::optional<Report> report = receive(milliseconds(50), loss);
      if (loss || (report && std::holds_alternative<Loaded>(*report))) return loss;
      if (report && !std::holds_alternative<Loading>(*report)) continue;
      if (report) latest = std::get<Loading>(std::move(*report));
      hooks.progress(latest.step, latest.done, latest.total);
    }
  }

  void replan() {
    if (!hooks.replan) return;
    const int rope_context = load.plan.rope_context;  // or the answer would change
    load.plan = hooks.replan(recovery.ceilings());
    load.plan.rope_context = rope_context;
  }

  // Whatever took the memory still holds it at the moment of the loss, but often not for long.
  void replan_patiently() {
    for (int tries = 1;; ++tries) {
      try {
        return replan();
      } catch (const Error& error) {
        if (error.failure() != Failure::memory || tries == max_replans) throw;
      }
      std::this_thread::sleep_for(replan_pause);
    }
  }

  void prepare_restart(const Loss& loss) {
    process.reset();
    mark_replayed();
    const std::string sentence = recovery.note(loss, load.plan);
    if (hooks.notice) hooks.notice(sentence);
    if (loss.host.empty() && loss.cause != Cause::card && loss.cause != Cause::crashed && loss.cause != Cause::lost) {
      const std::optional<Ceiling>& ceiling = recovery.ceilings().host;
      if (!review) review = Review{.before = load.plan};
      review->due = hooks.now() + (ceiling ? ceiling->lifetime + record_lag : review_pause);
    }
    replan_patiently();
  }

  void start() {
    while (const std::optional<Loss> loss = try_to_load()) prepare_restart(*loss);
    if (hooks.loaded) send(hooks.loaded());
    for (const auto& [id, job] : jobs) send(job.rest);
  }

  void mark_replayed() {
    for (auto& [id, job] : jobs) {
      job.replayed = true;
      job.before_replay = job.latest;
    }
  }

  void review_plan() {
    if (!review || hooks.now() < review->due) return;
    recovery.lift_host_ceiling();
    review->due = hooks.now() + review_pause;
    if (!worth_planning_again(load.plan, review->before, os::read_host_memory().available)) return;
    review.reset();
    process.reset();
    mark_replayed();
    try {
      replan();
    } catch (const Error& error) {
      if (error.failure() != Failure::memory) throw;  // the room has gone again, so the old plan is the one to try
    }
    start();
  }

  std::optional<Event> accept(Event event) {
    const auto found = jobs.find(event.id);
    if (found == jobs.end()) return std::nullopt;
    Job& job = found->second;
    event.id = job.callers_id;
    // A replay reads the prompt again, and the answer too. The caller's count neither goes back nor passes the end.
    event.prompt_done = std::clamp(event.prompt_done, job.latest.prompt_done, job.prompt_tokens);
    if (job.latest.prompt_done > 0) event.prompt_reused = job.latest.prompt_reused;
    event.drafted += job.before_replay.drafted;
    event.accepted += job.before_replay.accepted;
    job.latest = event;
    if (event.token) {
      job.rest.prompt.push_back(*event.token);
      ++job.rest.answered;
      if (job.rest.max_tokens) --*job.rest.max_tokens;
    }
    if (event.finish) {
      jobs.erase(found);
      recovery.forgive();
    }
    return event;
  }

  void reject(const Failed& failed) {
    const auto node = jobs.extract(*failed.id);
    if (!node) return;
    const Job& job = node.mapped();
    if (job.replayed && std::ssize(job.rest.prompt) > load.plan.context) {
      const std::string cause = fmt::format("the memory that is left holds a context of {} tokens, and {} are needed",
                                            load.plan.context, job.rest.prompt.size());
      throw RequestError(job.callers_id, Error(Failure::memory, cause));
    }
    throw RequestError(job.callers_id, Error(failed.failure, failed.message));
  }

  std::optional<Event> next(Clock::time_point deadline) {
    if (!process) {
      replan();
      start();
    }
    review_plan();
    for (;;) {
      std::optional<Loss> loss;
      const auto left = std::max(std::chrono::ceil<milliseconds>(deadline - Clock::now()), milliseconds(0));
      const std::optional<Report> report = receive(left, loss);
      if (loss) {
        prepare_restart(*loss);
        start();
      } else if (!report) {
        return std::nullopt;
      } else if (const auto* failed = std::get_if<Failed>(&*report)) {
        reject(*failed);
      } else if (const auto* event = std::get_if<Event>(&*report)) {
        if (std::optional<Event> accepted = accept(*event)) return accepted;
      }
    }
  }
};

Worker::Worker(ModelFiles model, plan::Plan plan, WorkerHooks hooks, ModelFiles draft)
    : state_(std::make_unique<State>()) {
  state_->load = {std::move(model), std::move(draft), std::move(plan)};
  state_->hooks = std::move(hooks);
  state_->start();
}

Worker::~Worker() = default;

void Worker::submit(engine::Request request) {
  const int prompt_tokens = static_cast<int>(request.prompt.size());
  resume({std::move(request), prompt_tokens});
}

void Worker::resume(Unfinished request) {
  Job job{std::move(request)};
  job.callers_id = job.rest.id;
  job.before_replay = job.latest;
  job.rest.id = ++state_->last_id;
  if (state_->process) state_->send(job.rest);
  state_->jobs.emplace(state_->last_id, std::move(job));
}

void Worker::cancel(engine::RequestId id) {
  const auto found = std::find_if(state_->jobs.begin(), state_->jobs.end(),
                                  [&](const auto& entry) { return entry.second.callers_id == id; });
  if (found == state_->jobs.end()) return;
  if (state_->process) state_->send(Cancel{found->first});
  state_->jobs.erase(found);
}

std::vector<Unfinished> Worker::withdraw() {
  std::vector<Unfinished> requests;
  for (auto& [id, job] : std::exchange(state_->jobs, {})) {
    if (state_->process) state_->send(Cancel{id});
    job.rest.id = job.callers_id;
    job.replayed = true;
    requests.push_back(std::move(job));
  }
  return requests;
}

void Worker::grant(const engine::Grant& grant) {
  if (state_->process) state_->send(grant);
}

std::optional<Event> Worker::next(milliseconds timeout) {
  try {
    return state_->next(Clock::now() + timeout);
  } catch (const RequestError&) {
    throw;
  } catch (...) {
    state_->process.reset();
    state_->jobs.clear();
    state_->recovery.forgive();
    throw;
  }
}

const plan::Plan& Worker::plan() const { return state_->load.plan; }

Bytes Worker::peak_resident_bytes() const { return state_->peak; }

}  // namespace snug::scheduler
