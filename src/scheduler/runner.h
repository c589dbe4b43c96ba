// One model's thread. It plans, keeps the worker, and carries out the policy's orders.
#pragma once

#include <deque>
#include <memory>
#include <mutex>
#include <thread>

#include "scheduler/appetite.h"
#include "scheduler/guests.h"
#include "scheduler/planning.h"

namespace snug::scheduler {

// What the runners have in common. The functions are called under `mutex`.
class Supervisor {
 public:
  explicit Supervisor(Settings given) : settings(std::move(given)) {}
  virtual ~Supervisor() = default;

  // Asks the policy, and gives each runner its order.
  virtual void reconsider() = 0;
  virtual void note(std::string sentence) = 0;

  // The machine as one model would have it alone, and the cards that a plan has found in it.
  virtual Sharing sharing() = 0;
  virtual void remember_cards(const std::vector<plan::Gpu>& cards) = 0;

  const Settings settings;
  std::mutex mutex;
  std::mutex planning_mutex;  // taken first: probes and measurements would spoil each other
  bool stopping = false;
};

// A model as it is planned.
struct Setup {
  plan::Wishes wishes;
  plan::Machine machine;
  Bytes server_bytes = 0;  // that were left out of the machine
  plan::Plan plan;
  Appetite appetite;
};

// Its functions are called under the supervisor's mutex, but for the destructor, which waits for the thread.
// That ends, for good, once the model is not loaded and has no guests.
class Runner {
 public:
  Runner(Supervisor& supervisor, Loadable model);
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;
  ~Runner() = default;

  const Loadable& model() const { return model_; }
  const Guests& guests() const { return guests_; }
  const std::shared_ptr<const Setup>& setup() const { return setup_; }  // null until it is planned
  std::string holdup() const { return setup_ ? order_.holdup : "the model is being planned"; }
  bool finished() const { return finished_; }
  bool has_process() const { return phase_ != Phase::planning && phase_ != Phase::absent; }
  std::optional<Bytes> resident_bytes() const;  // none while its process comes or goes
  Bytes bound_on_host() const;                  // the largest grant that its worker may still go by

  // A guest that asks for more than the plan's context is gone at once.
  void enter(Guest& guest, const std::string& name);
  void leave(Guest& guest);
  void submit(Guest& guest, engine::Request request);
  void cancel(Guest& guest, engine::RequestId id);

  void dismiss();  // as soon as it has no guests
  void wake() const { bell_.ring(); }

  // Only with a setup. Claims and grants are in the order of its appetite.
  Tenant tenant(Clock::time_point now);
  bool obey(Order order, Clock::time_point now);  // returns whether that has changed its claims
  std::optional<Snapshot::Model> snapshot() const;

  // Needs no lock.
  [[noreturn]] static void refuse_context(const Loadable& model, const Setup& setup, int context);

 private:
  // Ends a load or a process that is no longer wanted.
  struct Dismissed {};

  void run();
  bool go_on();
  void make_setup();
  plan::Plan plan_again(const Ceilings& ceilings);
  void adopt(Setup setup);
  void await_order_to_load();
  WorkerHooks hooks();
  Warn notices();
  void watch_load(std::uint64_t done);
  engine::Grant finish_load();
  void serve(Worker& worker);
  std::chrono::milliseconds attend(Worker& worker, Clock::time_point now);
  void end_process(const std::exception_ptr& error);

  bool turn_away_if_too_long(Guest& guest);
  void take_up_change();  // in the guests or their jobs: asks the policy, and wakes the thread
  void check_wanted();
  void forget_process(Phase phase);
  void tick(Clock::time_point now);
  int default_context() const;
  std::optional<Seconds> time_to_live(Clock::time_point now) const;
  engine::Grant current_grant() const;

  Supervisor& supervisor_;
  Loadable model_;
  Guests guests_;
  std::shared_ptr<const Setup> setup_;
  Phase phase_ = Phase::planning;
  Order order_;
  bool changed_ = false;  // since the thread last attended to the worker
  bool finished_ = false;
  bool dismissed_ = false;
  Seconds keep_alive_;
  Clock::time_point last_use_;
  Clock::time_point answering_since_;  // with no prompt, load or pause in between
  Clock::time_point next_tick_;
  Clock::time_point loaded_at_;
  Seconds load_time_{};  // of the latest plan and load

  int process_ = 0;
  engine::Holding holding_;
  engine::Grant sent_grant_;
  std::deque<std::vector<Bytes>> open_grants_;  // the one that the worker is known to keep to, and all later ones

  // The thread's own.
  std::optional<Replanner> replanner_;
  Worker* worker_ = nullptr;
  Clock::time_point load_start_;
  Clock::time_point last_progress_;
  std::uint64_t load_done_ = 0;

  os::Bell bell_;
  std::jthread thread_;
};

}  // namespace snug::scheduler
