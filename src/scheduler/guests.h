// One model's callers, from their place in the queue to the end of their turns, and the requests that they submit.
// Everything here is used under the scheduler's lock.
#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <map>
#include <unordered_map>
#include <vector>

#include "scheduler/policy.h"
#include "scheduler/scheduler.h"

namespace snug::scheduler {

using Clock = std::chrono::steady_clock;

// The worker's name for a request. None is used twice, so what is left of a cancelled one matches nothing.
using JobId = engine::RequestId;

struct Setup;

struct Guest {
  // One that rests has nothing at work, and holds no slot: it may be writing to a slow client.
  enum class Stage { waiting, active, resting, gone };

  struct Submitted {
    JobId job = 0;
    engine::Request request;
  };
  struct Delivery {
    JobId job = 0;
    Event event;
    std::exception_ptr error;
  };

  Ticket ticket = 0;
  Needs needs;
  Clock::time_point arrival;
  Stage stage = Stage::waiting;
  std::exception_ptr error;               // why it is gone, unless it has left
  std::shared_ptr<const Setup> outgrown;  // or the plan that is too short for its context
  int context = 0;                        // from its admission on
  Seconds load_time{};

  std::unordered_map<engine::RequestId, JobId> open;  // until the caller has taken their last event
  std::deque<Submitted> submitted;
  int jobs = 0;  // that the worker has, or is about to get
  Clock::time_point last_busy;
  std::deque<Delivery> deliveries;
  std::condition_variable changed;

  bool is_open(engine::RequestId id, JobId job) const;
  std::optional<Delivery> take_delivery();
};

class Guests {
 public:
  const std::vector<Guest*>& all() const { return guests_; }  // by ticket
  std::vector<Guest*> in(Guest::Stage stage) const;

  void add(Guest& guest) { guests_.push_back(&guest); }
  void remove(Guest& guest, std::exception_ptr error = {});  // and cancels its requests
  void remove_those_at_work(const std::exception_ptr& error);

  // Lets those rest that have had nothing at work for a while.
  void find_resting(Clock::time_point now);

  void submit(Guest& guest, engine::Request request);
  void cancel(Guest& guest, engine::RequestId id);

  // Picks as many submitted requests as the plan has room for, from the guests that have the fewest at work.
  // Returns whether it picked any.
  bool pick_jobs(const plan::Plan& plan);
  int jobs() const { return static_cast<int>(jobs_.size()); }

  // The room that the jobs' KV caches will soon need. It changes seldom.
  int cache_tokens(const plan::Plan& plan) const;

  void send_cancellations(Worker& worker);
  void send_jobs(Worker& worker);
  void withdraw_jobs(Worker& worker);

  // Returns whether a job has ended or needs more room.
  bool deliver(Event event);
  void fail_job(JobId id, const Error& error);

 private:
  struct Job {
    Guest* guest = nullptr;
    engine::RequestId callers_id = 0;
    int tokens = 0;
    int end_tokens = 0;  // at the most
    std::optional<Unfinished> unsent;

    int cache_tokens() const;
  };
  using Jobs = std::map<JobId, Job>;

  bool has_room(const plan::Plan& plan, const engine::Request& request) const;
  Guest* next_to_serve();
  Jobs::iterator end_job(Jobs::iterator job);
  Jobs::iterator cancel_job(Jobs::iterator job);

  std::vector<Guest*> guests_;
  Jobs jobs_;
  std::vector<JobId> cancelled_;
  JobId last_job_ = 0;
};

}  // namespace snug::scheduler
