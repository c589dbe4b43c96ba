#include "scheduler/scheduler.h"

#include <algorithm>
#include <condition_variable>
#include <list>
#include <map>
#include <utility>

#include "os/memory.h"
#include "plan/budget.h"
#include "scheduler/runner.h"

namespace snug::scheduler {
namespace {

using Stage = Guest::Stage;

constexpr std::size_t decisions_kept = 100;
constexpr std::chrono::milliseconds reading_pause(250);

// Requests' memory comes off the budget in whole steps. The budget's margin covers the rest.
constexpr Bytes requests_step = 4 * MiB;
constexpr std::chrono::seconds patience_for_room(60);

Bytes in_steps(Bytes size) { return size - size % requests_step; }

class GuestsTurn final : public Turn {
 public:
  explicit GuestsTurn(std::mutex& mutex) : mutex_(mutex) {}
  GuestsTurn(const GuestsTurn&) = delete;
  GuestsTurn& operator=(const GuestsTurn&) = delete;

  ~GuestsTurn() override {
    on_stop_.reset();
    leave();
  }

  // Under the lock.
  void enter(std::shared_ptr<Runner> runner, const Loadable& model, const Needs& needs, Ticket ticket) {
    guest_.ticket = ticket;
    guest_.needs = needs;
    guest_.arrival = Clock::now();
    runner_ = std::move(runner);
    runner_->enter(guest_, model.name);
  }

  void await_start(const Loadable& model, std::stop_token stop) {
    on_stop_.emplace(std::move(stop), [this] { leave(); });
    std::unique_lock lock(mutex_);
    guest_.changed.wait(lock, [&] { return guest_.context > 0 || guest_.stage == Stage::gone; });
    if (guest_.stage != Stage::gone) return;
    lock.unlock();
    if (guest_.outgrown) Runner::refuse_context(model, *guest_.outgrown, *guest_.needs.context);
    throw_the_end();
  }

  int context() const override { return guest_.context; }
  Seconds load_time() const override { return guest_.load_time; }

  void submit(engine::Request request) override {
    const std::scoped_lock lock(mutex_);
    runner_->submit(guest_, std::move(request));
  }

  void cancel(engine::RequestId id) override {
    const std::scoped_lock lock(mutex_);
    runner_->cancel(guest_, id);
  }

  Event next() override {
    for (std::unique_lock lock(mutex_);; guest_.changed.wait(lock)) {
      if (guest_.stage == Stage::gone && !guest_.error) throw Stopped();
      if (std::optional<Guest::Delivery> delivery = guest_.take_delivery()) {
        if (delivery->error) std::rethrow_exception(delivery->error);
        return std::move(delivery->event);
      }
      if (guest_.stage == Stage::gone) throw_the_end();
      SNUG_ASSERT(!guest_.open.empty());
    }
  }

 private:
  void leave() {
    const std::scoped_lock lock(mutex_);
    if (runner_) runner_->leave(guest_);
  }

  [[noreturn]] void throw_the_end() const {
    if (guest_.error) std::rethrow_exception(guest_.error);
    throw Stopped();
  }

  std::mutex& mutex_;
  std::shared_ptr<Runner> runner_;
  Guest guest_;
  std::optional<std::stop_callback<std::function<void()>>> on_stop_;
};

}  // namespace

std::optional<int> Settings::context_for(const graph::Graph& model) const {
  const bool is_held = wishes.context && (within_trained || model.learned_positions);
  return is_held ? std::min(*wishes.context, model.trained_context) : wishes.context;
}

std::optional<int> Settings::gpu_layers_for(std::optional<int> asked) const {
  if (!asked || *asked < 0) return wishes.gpu_layers;
  return std::min(*asked, wishes.gpu_layers.value_or(plan::max_context));
}

struct Scheduler::State final : Supervisor {
  using Supervisor::Supervisor;

  // What the server and its workers hold counts as available. A process that is on its way out would be counted as
  // neither held nor free, so then the last reading stands.
  void read_host(Clock::time_point now) {
    if (now < next_reading) return;
    Bytes workers = 0;
    for (const std::shared_ptr<Runner>& runner : runners) {
      const std::optional<Bytes> bytes = runner->resident_bytes();
      if (!bytes) return;
      workers += *bytes;
    }
    os::HostMemory memory;
    try {
      memory = os::read_host_memory_often();
      server_bytes = os::anonymous_resident_bytes();
    } catch (const std::exception&) {
      return;  // for lack of memory or of descriptors, which passes
    }
    next_reading = now + reading_pause;
    if (in_steps(for_requests) == 0) quiet_server_bytes = server_bytes;
    host = {.available = std::min(memory.total, memory.available + server_bytes + workers),
            .limited_by = std::move(memory.limited_by)};
  }

  plan::Budget host_budget() const {
    plan::Budget budget = plan::host_budget(host, settings.wishes.memory);
    budget.bytes = left_of(budget.bytes, server_bytes);
    return budget;
  }

  // What requests have filled already is in the server's bytes.
  Bytes models_budget() const {
    return left_of(host_budget().bytes, left_of(quiet_server_bytes + in_steps(for_requests), server_bytes));
  }

  bool models_have_made_room() const {
    if (in_steps(for_requests) == 0) return true;
    Bytes bound = 0;
    for (const std::shared_ptr<Runner>& runner : runners) bound += runner->bound_on_host();
    return bound <= models_budget();
  }

  void keep_for_requests(Bytes size) {
    if (in_steps(std::exchange(for_requests, size)) != in_steps(size)) reconsider();
  }

  // Always from a new reading, since a refusal must not rest on memory that has just been freed.
  Sharing sharing() override {
    next_reading = Clock::now();
    read_host(next_reading);
    if (std::ranges::none_of(runners, [](const auto& runner) { return runner->setup() != nullptr; }))
      free_on_cards.clear();
    const Bytes kept = server_bytes + plan::room_to_grow(host_budget().bytes);
    return {left_of(host.available, kept), kept, free_on_cards};
  }

  void remember_cards(const std::vector<plan::Gpu>& cards) override {
    for (const plan::Gpu& card : cards) free_on_cards[card.id] = card.free;
  }

  // By id. A ceiling lowers the budget of one model's plan only, so a card's is the largest of them.
  std::map<std::string, const plan::DevicePlan*> cards_in_use() const {
    std::map<std::string, const plan::DevicePlan*> cards;
    for (const std::shared_ptr<Runner>& runner : runners) {
      if (!runner->setup()) continue;
      for (const plan::DevicePlan& device : runner->setup()->plan.devices) {
        if (device.kind != plan::DeviceKind::gpu) continue;
        const plan::DevicePlan*& known = cards[device.id];
        if (known == nullptr || known->budget < device.budget) known = &device;
      }
    }
    return cards;
  }

  // The pool of each of a runner's claims.
  static std::vector<std::size_t> pools_of(const Setup& setup, const std::vector<Pool>& pools) {
    std::vector<std::size_t> indices = {0};
    for (const int device : setup.appetite.cards()) {
      indices.push_back(std::ranges::find(pools, setup.plan.devices[device].id, &Pool::name) - pools.begin());
    }
    return indices;
  }

  // Returns whether that has changed any claims.
  bool decide_and_order(Clock::time_point now) {
    Situation situation{.pools = {{"RAM", models_budget()}}, .next_ticket = next_ticket};
    if (settings.max_loaded > 0) situation.max_loaded = settings.max_loaded;
    for (const auto& [id, card] : cards_in_use()) situation.pools.push_back({id, card->budget});
    std::vector<std::pair<Runner*, std::vector<std::size_t>>> planned;
    for (const std::shared_ptr<Runner>& runner : runners) {
      if (!runner->setup()) continue;
      const std::vector<std::size_t>& pools =
          planned.emplace_back(runner.get(), pools_of(*runner->setup(), situation.pools)).second;
      Tenant& tenant = situation.tenants.emplace_back(runner->tenant(now));
      const std::vector<Claim> claims = std::exchange(tenant.claims, std::vector<Claim>(situation.pools.size()));
      for (std::size_t index = 0; index < pools.size(); ++index) tenant.claims[pools[index]] = claims[index];
    }

    Verdict verdict = decide(situation);
    for (std::string& sentence : verdict.sentences) note(std::move(sentence));
    bool changed = false;
    for (std::size_t index = 0; index < planned.size(); ++index) {
      Order& order = verdict.orders[index];
      const std::vector<Bytes> grants = std::exchange(order.grants, {});
      for (const std::size_t pool : planned[index].second) order.grants.push_back(grants[pool]);
      changed = planned[index].first->obey(std::move(order), now) || changed;
    }
    return changed;
  }

  void reconsider() override {
    if (stopping) return;
    const Clock::time_point now = Clock::now();
    read_host(now);
    while (decide_and_order(now)) {
    }
    reconsidered.notify_all();
  }

  void note(std::string sentence) override {
    if (settings.log) settings.log(sentence);
    if (decisions.size() == decisions_kept) decisions.pop_front();
    decisions.push_back({std::chrono::system_clock::now(), std::move(sentence)});
  }

  std::shared_ptr<Runner> find(const ModelFiles& files) const {
    const auto found = std::ranges::find_if(runners, [&](const std::shared_ptr<Runner>& runner) {
      return !runner->finished() && runner->model().files == files;
    });
    return found == runners.end() ? nullptr : *found;
  }

  std::vector<Snapshot::Waiting> queue() const {
    std::vector<Snapshot::Waiting> all;
    const Clock::time_point now = Clock::now();
    for (const std::shared_ptr<Runner>& runner : runners) {
      for (const Guest* guest : runner->guests().in(Stage::waiting)) {
        all.push_back({runner->model().name, now - guest->arrival, runner->holdup()});
      }
    }
    std::ranges::sort(all, std::greater(), &Snapshot::Waiting::waited);
    return all;
  }

  void check_room_in_queue() const {
    std::size_t count = 0;
    for (const std::shared_ptr<Runner>& runner : runners) count += runner->guests().in(Stage::waiting).size();
    if (count == 0 || std::cmp_less(count, settings.max_queue)) return;
    // By then a good part of the queue should have gone.
    const Seconds pause = std::clamp(queue().front().waited / 4, Seconds(1), Seconds(60));
    throw QueueFull(fmt::format("the server is busy: its queue is full, with {} waiting", count), pause);
  }

  std::list<std::shared_ptr<Runner>> runners;
  Ticket next_ticket = 0;
  plan::Host host;
  Bytes server_bytes = 0;
  Bytes quiet_server_bytes = 0;  // when requests last held little
  Bytes for_requests = 0;
  std::condition_variable_any reconsidered;
  Clock::time_point next_reading;
  std::map<std::string, Bytes> free_on_cards;  // before any of our models came
  std::deque<Snapshot::Decision> decisions;
};

Scheduler::Scheduler(Settings settings) : state_(std::make_unique<State>(std::move(settings))) {}

Scheduler::~Scheduler() {
  std::unique_lock lock(state_->mutex);
  state_->stopping = true;
  const std::list<std::shared_ptr<Runner>> runners = std::exchange(state_->runners, {});
  for (const std::shared_ptr<Runner>& runner : runners) runner->wake();
  lock.unlock();
}

std::unique_ptr<Turn> Scheduler::acquire(const Loadable& model, const Needs& needs, std::stop_token stop) {
  if (stop.stop_requested()) throw Stopped();
  auto turn = std::make_unique<GuestsTurn>(state_->mutex);
  {
    std::list<std::shared_ptr<Runner>> finished;  // are waited for once the lock is free
    const std::scoped_lock lock(state_->mutex);
    std::list<std::shared_ptr<Runner>>& runners = state_->runners;
    for (auto next = runners.begin(); next != runners.end();) {
      if (const auto runner = next++; (*runner)->finished()) finished.splice(finished.end(), runners, runner);
    }
    state_->check_room_in_queue();
    std::shared_ptr<Runner> runner = state_->find(model.files);
    if (!runner) runner = runners.emplace_back(std::make_shared<Runner>(*state_, model));
    turn->enter(std::move(runner), model, needs, state_->next_ticket++);
  }
  turn->await_start(model, std::move(stop));
  return turn;
}

void Scheduler::unload(const ModelFiles& files) {
  const std::scoped_lock lock(state_->mutex);
  if (const std::shared_ptr<Runner> runner = state_->find(files)) runner->dismiss();
}

bool Scheduler::set_aside(Bytes size, std::stop_token stop) {
  std::unique_lock lock(state_->mutex);
  state_->read_host(Clock::now());
  state_->keep_for_requests(state_->for_requests + size);
  const auto has_room = [this] { return state_->models_have_made_room(); };
  if (state_->reconsidered.wait_for(lock, std::move(stop), patience_for_room, has_room)) return true;
  state_->keep_for_requests(state_->for_requests - size);
  return false;
}

void Scheduler::give_back(Bytes size) {
  const std::scoped_lock lock(state_->mutex);
  state_->keep_for_requests(state_->for_requests - size);
}

Snapshot Scheduler::snapshot() const {
  const std::scoped_lock lock(state_->mutex);
  Sharing sharing = state_->sharing();
  const plan::Budget budget = state_->host_budget();
  Snapshot snapshot{.devices = {{"cpu", plan::DeviceKind::cpu, budget.bytes, budget.limited_by}},
                    .queue = state_->queue(),
                    .decisions = {state_->decisions.begin(), state_->decisions.end()},
                    .sharing = std::move(sharing)};
  for (const auto& [id, card] : state_->cards_in_use()) {
    snapshot.devices.push_back({card->name, card->kind, card->budget, card->limited_by, id});
  }
  for (const std::shared_ptr<Runner>& runner : state_->runners) {
    if (std::optional<Snapshot::Model> model = runner->snapshot()) snapshot.models.push_back(*std::move(model));
  }
  return snapshot;
}

}  // namespace snug::scheduler
