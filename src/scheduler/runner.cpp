#include "scheduler/runner.h"

#include <algorithm>
#include <utility>

#include "base/thread.h"
#include "graph/state.h"
#include "os/memory.h"
#include "os/process.h"
#include "plan/budget.h"
#include "plan/spread.h"
#include "scheduler/draft_tokens.h"

namespace snug::scheduler {
namespace {

using Stage = Guest::Stage;
using std::chrono::milliseconds;

// The budget follows the machine, and so the policy is asked this often even if nothing happens.
constexpr std::chrono::seconds tick_time(1);

// Its caches may have to be computed again after a pause, so a model is interrupted no more often than this.
constexpr std::chrono::minutes long_while(2);

constexpr Seconds longest_keep_alive = std::chrono::years(100);

bool can_draft(const Loadable& draft, const Loadable& model) {
  if (draft.files.paths.empty() || graph::is_recurrent(*draft.graph)) return false;
  return !difference_in_tokens(open_again(model.files).header.metadata, open_again(draft.files).header.metadata);
}

std::optional<int> context_of(const Needs& needs, const Settings& settings, const graph::Graph& model) {
  const std::optional<int> standard = settings.context_for(model);
  if (needs.context.value_or(0) <= 0) return standard;
  return std::min({*needs.context, std::max(model.trained_context, standard.value_or(0)), plan::max_context});
}

[[noreturn]] void refuse(plan::Refusal refusal, Bytes server_bytes) {
  refusal.reason += fmt::format(" A further {} is kept for the server itself.", format_bytes(server_bytes));
  throw Refused(refusal);
}

std::string message_of(const std::exception_ptr& error) {
  try {
    std::rethrow_exception(error);
  } catch (const Refused& refused) {
    return refused.refusal().reason;
  } catch (const std::exception& other) {
    return fmt::format("{}.", other.what());
  }
}

}  // namespace

Runner::Runner(Supervisor& supervisor, Loadable model)
    : supervisor_(supervisor),
      model_(std::move(model)),
      keep_alive_(supervisor.settings.keep_alive),
      thread_(start_thread("run the model", [this] { run(); })) {}

// For the guests' threads.

void Runner::enter(Guest& guest, const std::string& name) {
  guest.needs.context = context_of(guest.needs, supervisor_.settings, *model_.graph);
  guests_.add(guest);
  if (turn_away_if_too_long(guest)) return;
  model_.name = name;
  keep_alive_ = guest.needs.keep_alive.value_or(keep_alive_);
  dismissed_ = false;
  supervisor_.reconsider();
}

bool Runner::turn_away_if_too_long(Guest& guest) {
  if (!setup_ || guest.needs.context <= setup_->plan.context) return false;
  guest.outgrown = setup_;
  guests_.remove(guest);
  return true;
}

void Runner::take_up_change() {
  changed_ = true;
  supervisor_.reconsider();
  wake();
}

void Runner::leave(Guest& guest) {
  if (guest.stage == Stage::gone) return;
  guests_.remove(guest);
  last_use_ = Clock::now();
  take_up_change();
}

void Runner::submit(Guest& guest, engine::Request request) {
  if (guest.stage == Stage::gone) return;
  const bool rested = guest.stage == Stage::resting;
  guests_.submit(guest, std::move(request));
  if (rested || (setup_ && guests_.pick_jobs(setup_->plan))) take_up_change();
}

void Runner::cancel(Guest& guest, engine::RequestId id) {
  const int jobs = guests_.jobs();
  guests_.cancel(guest, id);
  if (guests_.jobs() != jobs) take_up_change();
}

void Runner::dismiss() {
  dismissed_ = true;
  supervisor_.reconsider();
}

void Runner::refuse_context(const Loadable& model, const Setup& setup, int context) {
  plan::Wishes wishes = setup.wishes;
  wishes.context = context;
  const auto outcome = plan::make_plan(*model.graph, setup.machine, wishes);
  if (const auto* refusal = std::get_if<plan::Refusal>(&outcome)) refuse(*refusal, setup.server_bytes);
  fail(Failure::memory,
       "{} is loaded with a context of {} tokens, the longest that costs it no speed, and {} are asked for. "
       "To have that, stop the model and ask again, or start the server with --ctx {}",
       model.name, setup.plan.context, context, context);
}

// For the policy.

std::optional<Bytes> Runner::resident_bytes() const {
  if (process_ == 0) return 0;
  const Bytes bytes = phase_ == Phase::leaving ? 0 : os::anonymous_resident_bytes(process_);
  return bytes == 0 ? std::nullopt : std::optional(bytes + (plan::is_spread(setup_->plan) ? plan::mpi_bytes : 0));
}

Bytes Runner::bound_on_host() const {
  Bytes bound = 0;
  for (const std::vector<Bytes>& grants : open_grants_) bound = std::max(bound, grants.front());
  return bound;
}

std::optional<Seconds> Runner::time_to_live(Clock::time_point now) const {
  if (keep_alive_ < Seconds(0) || keep_alive_ > longest_keep_alive) return std::nullopt;
  return guests_.all().empty() ? keep_alive_ - Seconds(now - last_use_) : keep_alive_;
}

Tenant Runner::tenant(Clock::time_point now) {
  const plan::Plan& plan = setup_->plan;
  changed_ = guests_.pick_jobs(plan) || changed_;
  if (phase_ != Phase::loaded || order_.standing.role != Role::running) answering_since_ = now;
  Tenant tenant{.name = model_.name,
                .phase = phase_,
                .claims = setup_->appetite.claims(guests_.jobs(), guests_.cache_tokens(plan), holding_),
                .slots = plan.parallel,
                .long_winded = now - answering_since_ > long_while,
                .last_use = last_use_.time_since_epoch().count(),
                .standing = order_.standing};
  for (const Guest* guest : guests_.all()) {
    if (guest->stage == Stage::waiting) tenant.waiting.push_back(guest->ticket);
    if (guest->stage == Stage::active) ++tenant.turns;
  }
  order_.grants.resize(tenant.claims.size());
  for (std::size_t pool = 0; pool < tenant.claims.size(); ++pool) {
    Claim& claim = tenant.claims[pool];
    claim.granted = order_.grants[pool];
    if (pool > 0 && has_process()) claim.bound = claim.held;
    for (const std::vector<Bytes>& grants : open_grants_) claim.bound = std::max(claim.bound, grants[pool]);
  }
  if (!guests_.all().empty()) return tenant;
  if (dismissed_) {
    tenant.due_to_go = "it was told to stop";
  } else if (phase_ == Phase::loaded && time_to_live(now).value_or(tick_time) <= Seconds(0)) {
    tenant.due_to_go = fmt::format("its keep_alive of {:g} s is over", keep_alive_.count());
  }
  return tenant;
}

bool Runner::obey(Order order, Clock::time_point now) {
  changed_ = changed_ || order.load || order.unload || order.funded != order_.funded || order.grants != order_.grants ||
             order.standing.role != order_.standing.role;
  order_ = std::move(order);
  if (order_.unload) phase_ = Phase::leaving;
  if (order_.load) {
    phase_ = Phase::loading;
    open_grants_ = {order_.grants};
  }
  std::vector<Guest*> admitted = guests_.in(Stage::waiting);
  admitted.resize(order_.admit);
  for (Guest* guest : admitted) {
    guest->stage = Stage::active;
    guest->last_busy = answering_since_ = now;
    if (guest->context > 0) continue;
    guest->context = guest->needs.context.value_or(setup_->plan.context);
    guest->load_time = std::clamp<Seconds>(loaded_at_ - guest->arrival, Seconds(0), load_time_);
    guest->changed.notify_one();
  }
  const bool more_jobs = guests_.pick_jobs(setup_->plan);
  changed_ = changed_ || more_jobs;
  if (changed_) wake();
  return more_jobs;
}

int Runner::default_context() const {
  return std::min(context_of({}, supervisor_.settings, *model_.graph).value_or(plan::max_context),
                  setup_->plan.context);
}

std::optional<Snapshot::Model> Runner::snapshot() const {
  if (!setup_ || (phase_ != Phase::loading && phase_ != Phase::loaded)) return std::nullopt;
  const plan::Plan& plan = setup_->plan;
  Snapshot::Model model{.name = model_.name,
                        .files = model_.files,
                        .plan = plan,
                        .context = default_context(),
                        .loading = phase_ == Phase::loading,
                        .held = holding_.devices,
                        .granted = order_.grants.front(),
                        .running = order_.standing.role == Role::running ? std::min(guests_.jobs(), plan.parallel) : 0,
                        .waiting = static_cast<int>(guests_.in(Stage::waiting).size())};
  if (!model.held.empty()) {
    const plan::DevicePlan& last = plan.devices.back();
    const bool has_disk = last.kind == plan::DeviceKind::disk;
    const Bytes weights = plan.devices.front().start.weights + (has_disk ? last.start.weights : 0);
    model.on_disk = left_of(weights, holding_.weights);
    for (std::size_t index = 0; index < model.held.size(); ++index) model.held[index] += plan.devices[index].overhead;
    if (has_disk) model.held.back() = model.on_disk;
  }
  model.held.resize(plan.devices.size());
  if (const std::optional<Seconds> left = dismissed_ ? Seconds(0) : time_to_live(Clock::now())) {
    model.expires = std::chrono::system_clock::now() + std::chrono::duration_cast<milliseconds>(*left);
  }
  return model;
}

// The thread. From here on, functions take the lock themselves unless they say otherwise.

void Runner::run() {
  while (go_on()) {
    std::exception_ptr error;
    try {
      if (!replanner_) make_setup();
      await_order_to_load();
      const bool drafts = setup_->wishes.draft != nullptr;
      Worker worker(model_.files, setup_->plan, hooks(), drafts ? supervisor_.settings.draft.files : ModelFiles());
      worker_ = &worker;
      serve(worker);
    } catch (const Dismissed&) {
    } catch (...) {
      error = std::current_exception();
    }
    end_process(error);
  }
  replanner_.reset();
  model_.companion.reset();
  model_.graph.reset();
  os::trim_heap();
}

bool Runner::go_on() {
  const std::scoped_lock lock(supervisor_.mutex);
  finished_ = supervisor_.stopping || guests_.all().empty();
  if (finished_) setup_.reset();
  supervisor_.reconsider();
  return !finished_;
}

// Under the lock.
void Runner::check_wanted() {
  if (!supervisor_.stopping && phase_ != Phase::leaving && (has_process() || !guests_.all().empty())) return;
  if (worker_ != nullptr) guests_.withdraw_jobs(*worker_);
  throw Dismissed();
}

// Under the lock.
void Runner::tick(Clock::time_point now) {
  if (now < next_tick_) return;
  next_tick_ = now + tick_time;
  guests_.find_resting(now);
  supervisor_.reconsider();
}

// Under the lock.
void Runner::forget_process(Phase phase) {
  phase_ = phase;
  process_ = 0;
  holding_ = {};
  open_grants_.clear();
}

Warn Runner::notices() {
  return [this](std::string_view sentence) {
    const std::scoped_lock lock(supervisor_.mutex);
    supervisor_.note(fmt::format("{}: {}.", model_.name, sentence));
  };
}

// Planning.

void Runner::make_setup() {
  const Settings& settings = supervisor_.settings;
  const graph::Graph& graph = *model_.graph;
  const std::scoped_lock planning(supervisor_.planning_mutex);
  const Clock::time_point start = Clock::now();
  plan::Wishes wishes = settings.wishes;
  wishes.context.reset();
  wishes.parallel = settings.parallel.value_or(default_parallel);
  wishes.draft = can_draft(settings.draft, model_) ? settings.draft.graph.get() : nullptr;

  std::unique_lock lock(supervisor_.mutex);
  check_wanted();
  Sharing sharing = supervisor_.sharing();
  wishes = sharing.for_a_model(std::move(wishes));
  wishes.gpu_layers = settings.gpu_layers_for(guests_.all().front()->needs.gpu_layers);
  lock.unlock();

  const Warn warn = notices();
  Planned planned = plan_for_this_machine(graph, model_.files, wishes, {}, warn, sharing);
  sharing.peers = planned.machine.peers;

  std::vector<int> contexts;
  if (const std::optional<int> standard = context_of({}, settings, graph)) contexts.push_back(*standard);
  lock.lock();
  for (const Guest* guest : guests_.all()) {
    if (guest->needs.context) contexts.push_back(*guest->needs.context);
  }
  lock.unlock();
  const int first_parallel = wishes.parallel;
  wishes = wishes_for_serving(graph, planned.machine, std::move(wishes), settings.parallel, std::move(contexts));
  if (wishes.context || wishes.parallel != first_parallel) {
    planned = plan_for_this_machine(graph, model_.files, wishes, {}, {}, sharing);
  }
  if (const auto* refusal = std::get_if<plan::Refusal>(&planned.outcome)) refuse(*refusal, sharing.server_bytes);

  auto& plan = std::get<plan::Plan>(planned.outcome);
  plan.rope_context = settings.context_for(graph).value_or(graph.trained_context);
  for (const std::string& warning : plan.warnings) warn(warning);
  for (const std::string& note : plan::notes_on_hosts(plan)) warn(note);
  wishes.context.reset();  // so that a restart may shorten it, and fail only the requests that no longer fit
  replanner_.emplace(graph, model_.files, wishes, planned.machine.gpus, plan);
  Appetite appetite(graph, wishes, plan);
  os::trim_heap();

  lock.lock();
  load_time_ = Clock::now() - start;
  supervisor_.remember_cards(planned.machine.gpus);
  adopt({std::move(wishes), std::move(planned.machine), sharing.server_bytes, std::move(plan), std::move(appetite)});
}

plan::Plan Runner::plan_again(const Ceilings& ceilings) {
  std::unique_lock lock(supervisor_.mutex);
  check_wanted();
  forget_process(Phase::planning);
  if (guests_.all().empty())
    supervisor_.note(fmt::format("Unloading {} instead: no request waits for it.", model_.name));
  check_wanted();
  supervisor_.reconsider();
  lock.unlock();

  const std::scoped_lock planning(supervisor_.planning_mutex);
  lock.lock();
  const Sharing sharing = supervisor_.sharing();
  lock.unlock();
  Setup setup = *setup_;
  setup.plan = replanner_->plan(ceilings, sharing, notices());
  setup.plan.rope_context = setup_->plan.rope_context;
  setup.appetite = Appetite(*model_.graph, setup.wishes, setup.plan);
  lock.lock();
  adopt(std::move(setup));
  return setup_->plan;
}

// Under the lock.
void Runner::adopt(Setup setup) {
  setup_ = std::make_shared<const Setup>(std::move(setup));
  order_.grants.clear();
  for (Guest* guest : guests_.in(Stage::waiting)) {
    if (guest->context == 0) turn_away_if_too_long(*guest);
  }
}

// Loading.

void Runner::await_order_to_load() {
  for (;; bell_.wait(tick_time)) {
    const std::scoped_lock lock(supervisor_.mutex);
    check_wanted();
    if (phase_ == Phase::planning) {
      phase_ = Phase::absent;
      supervisor_.reconsider();
    }
    tick(Clock::now());
    changed_ = false;
    if (phase_ == Phase::loading) return;
  }
}

WorkerHooks Runner::hooks() {
  return {
      .progress = [this](std::string_view /*step*/, std::uint64_t done, std::uint64_t /*total*/) { watch_load(done); },
      .notice = notices(),
      .replan = [this](const Ceilings& ceilings) { return plan_again(ceilings); },
      .started =
          [this](int process) {
            await_order_to_load();
            load_start_ = last_progress_ = Clock::now();
            const std::scoped_lock lock(supervisor_.mutex);
            process_ = process;
          },
      .loaded = [this] { return finish_load(); },
      .holds =
          [this](const engine::Holding& holding, bool answers_grant) {
            const std::scoped_lock lock(supervisor_.mutex);
            holding_ = holding;
            if (answers_grant) open_grants_.pop_front();
            if (phase_ == Phase::loading) phase_ = Phase::loaded;
            supervisor_.reconsider();
          },
      .bell = &bell_};
}

void Runner::watch_load(std::uint64_t done) {
  const Clock::time_point now = Clock::now();
  if (std::exchange(load_done_, done) != done) last_progress_ = now;
  const Seconds patience = supervisor_.settings.load_timeout;
  if (patience > Seconds(0) && now - last_progress_ > patience) {
    fail("loading the model made no progress for {:g} s", patience.count());
  }
  const std::scoped_lock lock(supervisor_.mutex);
  tick(now);
  check_wanted();
}

// The model counts as loaded once it has answered this.
engine::Grant Runner::finish_load() {
  const std::scoped_lock lock(supervisor_.mutex);
  check_wanted();
  loaded_at_ = last_use_ = Clock::now();
  load_time_ += loaded_at_ - load_start_;
  supervisor_.note(fmt::format("Loaded {} in {:.2f} s, with a context of {} tokens and for {} at once.", model_.name,
                               Seconds(loaded_at_ - load_start_).count(), setup_->plan.context, setup_->plan.parallel));
  open_grants_.push_back(order_.grants);
  changed_ = true;
  wake();
  return sent_grant_ = current_grant();
}

// Serving.

// Under the lock.
engine::Grant Runner::current_grant() const {
  return setup_->appetite.grant(order_.grants, guests_.jobs(), guests_.cache_tokens(setup_->plan), order_.funded);
}

void Runner::serve(Worker& worker) {
  for (std::optional<Event> event;;) {
    std::unique_lock lock(supervisor_.mutex);
    const Clock::time_point now = Clock::now();
    if (event && !event->token) answering_since_ = now;
    if (event && guests_.deliver(*std::exchange(event, std::nullopt))) {
      changed_ = true;
      supervisor_.reconsider();
    }
    const milliseconds pause = attend(worker, now);
    lock.unlock();
    try {
      event = worker.next(pause);
    } catch (const RequestError& error) {
      lock.lock();
      guests_.fail_job(error.id(), error);
      changed_ = true;
      supervisor_.reconsider();
    }
  }
}

// Under the lock. Returns how long there is nothing to do.
milliseconds Runner::attend(Worker& worker, Clock::time_point now) {
  const Seconds life = guests_.all().empty() ? time_to_live(now).value_or(tick_time) : tick_time;
  if (life <= Seconds(0)) next_tick_ = now;
  tick(now);
  check_wanted();
  if (std::exchange(changed_, false)) {
    guests_.send_cancellations(worker);
    if (order_.standing.role == Role::paused) guests_.withdraw_jobs(worker);
    if (const engine::Grant grant = current_grant(); grant != sent_grant_ || order_.grants != open_grants_.back()) {
      worker.grant(sent_grant_ = grant);
      open_grants_.push_back(order_.grants);
    }
    if (order_.funded) guests_.send_jobs(worker);
  }
  return std::chrono::ceil<milliseconds>(std::max<Seconds>(std::min<Seconds>(life, next_tick_ - now), milliseconds(1)));
}

// A failure to load concerns all who wait. After a later one, they get a new load.
void Runner::end_process(const std::exception_ptr& error) {
  const bool was_loaded = std::exchange(worker_, nullptr) != nullptr;
  if (error) replanner_.reset();
  const std::scoped_lock lock(supervisor_.mutex);
  forget_process(error ? Phase::planning : Phase::absent);
  load_time_ = {};
  order_.grants.assign(order_.grants.size(), 0);
  if (!error) return;
  supervisor_.note(
      fmt::format("{} {}: {}", model_.name, was_loaded ? "has failed" : "cannot be loaded", message_of(error)));
  guests_.remove_those_at_work(error);
  while (!was_loaded && !guests_.all().empty()) guests_.remove(*guests_.all().front(), error);
}

}  // namespace snug::scheduler
