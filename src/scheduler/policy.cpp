#include "scheduler/policy.h"

#include <fmt/format.h>

#include <algorithm>
#include <limits>
#include <numeric>
#include <tuple>

#include "plan/budget.h"

namespace snug::scheduler {
namespace {

// A paused model goes on beside others only with this share to spare, or it would soon be paused again.
constexpr Bytes resuming_margin = 16;

// A smaller step of a shrink that is under way gets no sentence.
constexpr Bytes notable_share = 16;

bool in_memory(const Tenant& tenant) { return tenant.phase != Phase::planning && tenant.phase != Phase::absent; }

class Decision {
 public:
  explicit Decision(const Situation& situation)
      : situation_(situation),
        pools_(std::ssize(situation.pools)),
        places_(situation.max_loaded.value_or(std::numeric_limits<int>::max())) {
    for (const Pool& pool : situation.pools) left_.push_back(pool.budget);
    for (const Tenant& tenant : situation.tenants) {
      Model& model = models_.emplace_back();
      model.tenant = &tenant;
      model.order.standing = tenant.standing;
      model.order.grants = model.targets = std::vector<Bytes>(left_.size());
    }
  }

  Verdict make() && {
    choose_running();
    keep_or_unload();
    share_the_rest();
    grant();
    start();
    for (Model& model : models_) verdict_.orders.push_back(std::move(model.order));
    return std::move(verdict_);
  }

 private:
  struct Model {
    const Tenant* tenant = nullptr;
    Order order;
    std::vector<Bytes> needs;    // to run
    std::vector<Bytes> targets;  // once the others have made room

    Role role() const { return order.standing.role; }
    bool held_up() const { return role() == Role::waiting || role() == Role::paused; }
    Ticket place() const { return role() == Role::waiting ? tenant->waiting.front() : order.standing.rank; }
  };

  template <typename... Args>
  void say(fmt::format_string<Args...> format, Args&&... args) {
    verdict_.sentences.push_back(fmt::format(format, std::forward<Args>(args)...));
  }

  template <class Key>
  std::vector<Model*> sorted_by(const Key& key) {
    std::vector<Model*> models;
    models.reserve(models_.size());
    for (Model& model : models_) models.push_back(&model);
    std::ranges::stable_sort(models, {}, [&](const Model* model) { return key(*model); });
    return models;
  }

  static std::string names(const std::vector<Model*>& models) {
    std::vector<std::string_view> all;
    all.reserve(models.size());
    for (const Model* model : models) all.emplace_back(model->tenant->name);
    return fmt::format("{}", fmt::join(all, " and "));
  }

  // Fairness.

  static bool passes(const Model& model, Ticket ticket, const Model& other) {
    return &other != &model && other.held_up() && other.place() < ticket;
  }

  // One that has been passed often enough.
  const Model* blocker(const Model& model, Ticket ticket) const {
    if (ticket < model.order.standing.group_end) return nullptr;
    const auto found = std::ranges::find_if(models_, [&](const Model& other) {
      return passes(model, ticket, other) && other.order.standing.passed >= passing_rounds;
    });
    return found == models_.end() ? nullptr : &*found;
  }

  // Returns whether anybody is passed.
  bool count_passing(const Model& model, Ticket ticket) {
    bool any = false;
    for (Model& other : models_) {
      if (!passes(model, ticket, other)) continue;
      other.order.standing.passed += 1.0 / model.tenant->slots;
      any = true;
    }
    return any;
  }

  static std::string behind(const Model& other) { return fmt::format("{} has waited longer", other.tenant->name); }

  // Who runs.

  void choose_running() {
    for (Model& model : models_) {
      const Tenant& tenant = *model.tenant;
      Standing& standing = model.order.standing;
      if (tenant.turns == 0 && tenant.waiting.empty()) {
        standing = {};
      } else if (standing.role == Role::idle) {
        standing.role = Role::waiting;
      }
    }
    for (Model& model : models_) {
      const bool drained = model.role() == Role::running && model.tenant->turns == 0;
      if (drained && blocker(model, model.tenant->waiting.front()) != nullptr) model.order.standing = {Role::waiting};
    }
    const Model* interrupter = find_interrupter();
    const auto precedence = [&](const Model& model) {
      return std::tuple(&model != interrupter, model.role() != Role::running, model.role() != Role::paused,
                        model.place());
    };
    for (Model* model : sorted_by(precedence)) {
      if (model->role() == Role::running) go_on(*model);
      if (model->role() == Role::paused) try_to_resume(*model);
      if (model->role() == Role::waiting) try_to_begin(*model);
      if (model == interrupter) model->order.standing.rank = first_rank() - 1;
    }
  }

  // Answers without an end in sight give way to the one that has waited longest.
  const Model* find_interrupter() const {
    const Model* oldest = nullptr;
    bool any_running = false;
    for (const Model& model : models_) {
      if (model.role() == Role::running && !model.tenant->long_winded) return nullptr;
      any_running = any_running || model.role() == Role::running;
      if (model.held_up() && (oldest == nullptr || model.place() < oldest->place())) oldest = &model;
    }
    return any_running ? oldest : nullptr;
  }

  Ticket first_rank() const {
    Ticket rank = situation_.next_ticket;
    for (const Model& model : models_) {
      if (model.role() == Role::running) rank = std::min(rank, model.order.standing.rank);
    }
    return rank;
  }

  // Why it cannot run at full speed beside those chosen so far. The first always can.
  std::optional<std::string> obstacle(const Model& model, bool with_margin) const {
    if (running_.empty()) return std::nullopt;
    if (places_ <= 0) return fmt::format("only {} may be loaded at once", *situation_.max_loaded);
    for (int pool = 0; pool < pools_; ++pool) {
      const Bytes wanted = model.tenant->claims[pool].wanted;
      if (wanted + (with_margin ? wanted / resuming_margin : 0) <= left_[pool]) continue;
      return fmt::format("it needs {} of {}, and {} is left beside {}", format_bytes(wanted),
                         situation_.pools[pool].name, format_bytes(left_[pool]), names(running_));
    }
    return std::nullopt;
  }

  void run(Model& model) {
    model.order.standing.role = Role::running;
    for (int pool = 0; pool < pools_; ++pool) raise(model, pool, model.tenant->claims[pool].wanted);
    model.needs = model.targets;
    running_.push_back(&model);
    --places_;
  }

  void go_on(Model& model) {
    const std::optional<std::string> reason = obstacle(model, false);
    if (!reason) return run(model);
    model.order.standing.role = Role::paused;
    model.order.standing.rank = situation_.next_ticket;
    say("Pausing {}, since taking turns is faster than paging: {}.", model.tenant->name, *reason);
  }

  // It has had to give way once, so next time the others do.
  void try_to_resume(Model& model) {
    if (std::optional<std::string> reason = obstacle(model, true)) {
      model.order.holdup = *std::move(reason);
      return;
    }
    model.order.standing.rank = first_rank() - 1;
    run(model);
    say("Resuming {}: its turn has come again.", model.tenant->name);
  }

  void try_to_begin(Model& model) {
    const Tenant& tenant = *model.tenant;
    const Ticket first = tenant.waiting.front();
    const Model* other = blocker(model, first);
    if (std::optional<std::string> reason = other != nullptr ? behind(*other) : obstacle(model, false)) {
      if (tenant.standing.role != Role::waiting) say("{} waits its turn: {}.", tenant.name, *reason);
      model.order.holdup = *std::move(reason);
      return;
    }
    Ticket group_end = first + 1;
    if (!count_passing(model, first)) {
      const int most = group_rounds * tenant.slots;
      group_end = std::ssize(tenant.waiting) > most ? tenant.waiting[most] : situation_.next_ticket;
      for (Model& each : models_) each.order.standing.passed = 0;  // the queue has moved
    }
    model.order.standing = {.rank = situation_.next_ticket, .group_end = group_end};
    run(model);
  }

  // Memory.

  // As far as the pool allows.
  void raise(Model& model, int pool, Bytes target) {
    const Bytes more = std::min(left_of(target, model.targets[pool]), left_[pool]);
    model.targets[pool] += more;
    left_[pool] -= more;
  }

  std::optional<std::string> reason_to_unload(const Model& model) const {
    const Tenant& tenant = *model.tenant;
    if (tenant.due_to_go) return tenant.due_to_go;
    if (tenant.phase == Phase::loading) return model.held_up() ? model.order.holdup : "no request waits for it";
    if (places_ <= 0) return fmt::format("only {} may be loaded at once", *situation_.max_loaded);
    for (int pool = 0; pool < pools_; ++pool) {
      if (tenant.claims[pool].least <= left_[pool]) continue;
      return fmt::format("even shrunk it takes {} of {}, and {} is left{}", format_bytes(tenant.claims[pool].least),
                         situation_.pools[pool].name, format_bytes(left_[pool]),
                         running_.empty() ? "" : " beside " + names(running_));
    }
    return std::nullopt;
  }

  // Every model keeps its process before any keeps its weights.
  void keep_or_unload() {
    const auto soonest_needed = [](const Model& model) {
      return std::tuple(!model.held_up(), model.held_up() ? model.place() : -model.tenant->last_use);
    };
    for (Model* model : sorted_by(soonest_needed)) {
      const Tenant& tenant = *model->tenant;
      if (model->role() == Role::running || !in_memory(tenant) || tenant.phase == Phase::leaving) continue;
      if (const std::optional<std::string> reason = reason_to_unload(*model)) {
        model->order.unload = true;
        say("Unloading {}: {}.", tenant.name, *reason);
        continue;
      }
      for (int pool = 0; pool < pools_; ++pool) raise(*model, pool, tenant.claims[pool].least);
      resting_.push_back(model);
      --places_;
    }
  }

  void share_the_rest() {
    std::vector<Model*> staying = running_;
    staying.insert(staying.end(), resting_.begin(), resting_.end());
    for (int pool = 0; pool < pools_; ++pool) {
      const auto claim = [pool](const Model* model) -> const Claim& { return model->tenant->claims[pool]; };
      for (Model* model : staying) raise(*model, pool, std::min(claim(model).held, claim(model).granted));
      // Weights come back all or none, or they would come and go with every request of a neighbour.
      for (Model* model : resting_) {
        const bool fits = left_of(claim(model).whole, model->targets[pool]) <= left_[pool];
        if (fits && model->role() == Role::idle) raise(*model, pool, claim(model).whole);
      }
      // Room to grow into. Some stays free, so that a newcomer need not wait for a busy model's pass to end.
      const Bytes spare = left_[pool] / (running_.size() + (models_.size() > 1 || running_.empty() ? 1 : 0));
      for (Model* model : running_) raise(*model, pool, std::min(claim(model).most, model->targets[pool] + spare));
      for (Model* model : staying) raise(*model, pool, std::min(claim(model).most, claim(model).granted));
    }
  }

  void grant() {
    for (int pool = 0; pool < pools_; ++pool) {
      Bytes free = situation_.pools[pool].budget;
      for (Model& model : models_) {
        const Claim& claim = model.tenant->claims[pool];
        model.order.grants[pool] = std::min(model.targets[pool], std::max(claim.granted, claim.bound));
        free = left_of(free, std::max(model.order.grants[pool], claim.bound));
      }
      const auto top_up = [&](Model& model, Bytes target) {
        const Bytes more = std::min(left_of(target, model.order.grants[pool]), free);
        model.order.grants[pool] += more;
        free -= more;
      };
      for (Model* model : running_) top_up(*model, model->needs[pool]);
      for (Model* model : running_) top_up(*model, model->targets[pool]);
      for (Model* model : resting_) top_up(*model, model->targets[pool]);
    }
    for (const Model* model : resting_) tell_of_resizing(*model);
  }

  void tell_of_resizing(const Model& model) {
    for (int pool = 0; pool < pools_; ++pool) {
      const Claim& claim = model.tenant->claims[pool];
      const Bytes before = std::min(claim.held, claim.granted);
      const Bytes after = model.order.grants[pool];
      const bool was_whole = claim.granted >= claim.whole;
      const bool is_whole = after >= claim.whole;
      if (after < before - before / notable_share || (was_whole && !is_whole && after < before)) {
        say("Shrinking {} from {} to {} of {}: {}.", model.tenant->name, format_bytes(before), format_bytes(after),
            situation_.pools[pool].name,
            running_.empty() ? "the budget has fallen" : fmt::format("the room is needed by {}", names(running_)));
      } else if (is_whole && !was_whole) {
        say("Giving {} its weights back: there is room for {} again.", model.tenant->name, format_bytes(claim.whole));
      }
    }
  }

  // Loads and turns.

  void start() {
    auto loaded = std::ranges::count_if(situation_.tenants, in_memory);
    for (Model* model : running_) {
      const Tenant& tenant = *model->tenant;
      Order& order = model->order;
      order.funded = std::ranges::equal(order.grants, model->needs, std::greater_equal());
      order.load = order.funded && tenant.phase == Phase::absent && loaded < situation_.max_loaded.value_or(loaded + 1);
      if (order.load) {
        ++loaded;
        const int requests = tenant.turns + static_cast<int>(tenant.waiting.size());
        say("Loading {} into {} of {}: {} for it.", tenant.name, format_bytes(model->needs.front()),
            situation_.pools.front().name,
            requests == 1 ? "a request waits" : fmt::format("{} requests wait", requests));
      }
      if (order.load || tenant.phase == Phase::loading || tenant.phase == Phase::planning) {
        order.holdup = "the model is loading";
      } else if (!order.funded || tenant.phase != Phase::loaded) {
        order.holdup = "other models are making room";
      } else {
        admit(*model);
      }
    }
  }

  void admit(Model& model) {
    const Tenant& tenant = *model.tenant;
    for (const Ticket ticket : tenant.waiting) {
      if (tenant.turns + model.order.admit >= tenant.slots) {
        model.order.holdup = fmt::format("the model is busy with {} at once", tenant.slots);
        return;
      }
      if (const Model* other = blocker(model, ticket)) {
        model.order.holdup = behind(*other);
        return;
      }
      if (ticket >= model.order.standing.group_end) count_passing(model, ticket);
      ++model.order.admit;
    }
  }

  const Situation& situation_;
  int pools_;
  int places_;               // for further loaded models
  std::vector<Bytes> left_;  // of each pool, beside the targets
  std::vector<Model> models_;
  std::vector<Model*> running_;  // by their call on memory
  std::vector<Model*> resting_;  // the others that stay loaded, likewise
  Verdict verdict_;
};

}  // namespace

Verdict decide(const Situation& situation) { return Decision(situation).make(); }

}  // namespace snug::scheduler
