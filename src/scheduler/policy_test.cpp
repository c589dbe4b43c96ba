// The policy, driven by a seeded simulation of clients and workers; and what turns plans into its claims.
#include "scheduler/policy.h"

#include <gmock/gmock.h>

#include <deque>
#include <random>

#include "plan/test_plans.h"
#include "scheduler/appetite.h"
#include "scheduler/planning.h"
#include "scheduler/scheduler.h"

namespace snug::scheduler {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

struct Shape {
  Bytes least = 0;
  Bytes weights = 0;
  Bytes on_card = 0;
  int slots = 1;
};

struct World {
  std::vector<Pool> pools;
  std::vector<Shape> shapes;
  std::optional<int> max_loaded;
  int clients = 1;
  bool troubled = false;  // clients leave, workers die, answers go on and on, and models expire
};

// Each step is one thing that may happen at any time in the server, after which the policy is asked.
class Simulation {
 public:
  Simulation(World world, unsigned seed) : world_(std::move(world)), random_(seed), models_(world_.shapes.size()) {
    for (Model& model : models_) model.order.grants.resize(world_.pools.size());
  }

  // Returns whether all were served.
  bool serve(int requests) {
    for (int step = 0; step < 1000 * requests && !testing::Test::HasFailure(); ++step) {
      const int present = static_cast<int>(next_ticket_) - ended_;
      if (present == 0 && next_ticket_ == requests) return true;
      Model& model = models_[below(models_.size())];
      if (next_ticket_ < requests && present < world_.clients) {
        model.waiting.push_back({next_ticket_++});
        model.expired = false;
      } else if (!(world_.troubled && below(30) == 0 ? trouble(model) : advance(model))) {
        continue;
      }
      consult();
    }
    return false;
  }

  int loads = 0;
  int pauses = 0;
  int shrinks = 0;
  int most_passed = 0;  // later requests that started before one

 private:
  struct Request {
    Ticket ticket = 0;
    int passed = 0;
    Bytes cache = 1;
  };

  struct Model {
    Phase phase = Phase::absent;
    Order order;
    std::deque<std::vector<Bytes>> grants;  // the one that the worker keeps to, and those that it has yet to see
    std::vector<Request> waiting;
    std::vector<Request> turns;
    std::int64_t last_use = 0;
    bool expired = false;
    bool long_winded = false;
  };

  std::size_t below(std::size_t end) { return random_() % end; }

  void end(Model& model, std::vector<Request>& requests, std::size_t index) {
    requests.erase(requests.begin() + static_cast<std::ptrdiff_t>(index));
    model.last_use = ++ended_;
  }

  static void lose_process(Model& model) {
    model.phase = Phase::absent;
    model.grants.clear();
  }

  bool trouble(Model& model) {
    std::vector<Request>& requests = below(2) == 0 ? model.waiting : model.turns;
    if (below(4) == 0) {
      lose_process(model);
    } else if (below(3) == 0) {
      model.long_winded = model.order.funded;
    } else if (!requests.empty()) {
      end(model, requests, below(requests.size()));
    } else {
      model.expired = true;
    }
    return true;
  }

  bool advance(Model& model) {
    if (model.phase == Phase::leaving) {
      lose_process(model);
    } else if (model.phase == Phase::loading) {
      if (below(3) == 0) model.phase = Phase::loaded;
    } else if (model.grants.size() > 1 && below(3) > 0) {
      model.grants.pop_front();
    } else if (model.phase == Phase::loaded && model.order.funded && !model.turns.empty()) {
      const std::size_t index = below(model.turns.size());
      model.turns[index].cache += below(12);
      if (below(2) == 0) end(model, model.turns, index);
    } else {
      return false;
    }
    return true;
  }

  Tenant tenant_of(const Model& model, const Shape& shape) const {
    Tenant tenant{.name = std::to_string(&model - models_.data()),
                  .phase = model.phase,
                  .slots = shape.slots,
                  .turns = static_cast<int>(model.turns.size()),
                  .long_winded = model.long_winded,
                  .last_use = model.last_use,
                  .standing = model.order.standing};
    for (const Request& request : model.waiting) tenant.waiting.push_back(request.ticket);
    if (model.expired && model.waiting.empty() && model.turns.empty()) tenant.due_to_go = "it has expired";
    const Bytes most = world_.pools[0].budget;
    const Bytes whole = std::min(most, shape.least + shape.weights);
    Bytes wanted = whole;
    for (const Request& request : model.turns) wanted = std::min(most, wanted + request.cache);
    tenant.claims = {{shape.least, whole, wanted, most}, {shape.on_card, shape.on_card, shape.on_card, shape.on_card}};
    tenant.claims.resize(world_.pools.size());
    for (std::size_t pool = 0; pool < world_.pools.size(); ++pool) {
      Claim& claim = tenant.claims[pool];
      claim.granted = model.order.grants[pool];
      claim.bound = bound_of(model, pool);
      if (!model.grants.empty()) claim.held = std::min(claim.wanted, model.grants.front()[pool]);
    }
    return tenant;
  }

  static Bytes bound_of(const Model& model, std::size_t pool) {
    Bytes bound = 0;
    for (const std::vector<Bytes>& grants : model.grants) bound = std::max(bound, grants[pool]);
    return bound;
  }

  void admit(Model& model) {
    const Request request = model.turns.emplace_back(model.waiting.front());
    model.waiting.erase(model.waiting.begin());
    most_passed = std::max(most_passed, request.passed);
    for (Model& other : models_) {
      for (Request& earlier : other.waiting) earlier.passed += earlier.ticket < request.ticket ? 1 : 0;
    }
  }

  void obey(Model& model, const Tenant& tenant, const Order& order) {
    pauses += order.standing.role == Role::paused && tenant.standing.role != Role::paused ? 1 : 0;
    const Claim& host = tenant.claims[0];
    shrinks += !order.unload && host.granted >= host.whole && order.grants[0] < host.whole ? 1 : 0;
    model.order = order;
    model.long_winded = model.long_winded && order.funded && order.admit == 0;
    if (order.load) {
      EXPECT_EQ(std::exchange(model.phase, Phase::loading), Phase::absent);
      ++loads;
    }
    if (order.unload) model.phase = Phase::leaving;
    const bool alive = model.phase == Phase::loading || model.phase == Phase::loaded;
    if (alive && (model.grants.empty() || model.grants.back() != order.grants)) model.grants.push_back(order.grants);
    for (int count = 0; count < order.admit; ++count) admit(model);

    EXPECT_LE(std::ssize(model.turns), tenant.slots);
    EXPECT_TRUE(order.admit == 0 || model.phase == Phase::loaded);
    EXPECT_TRUE(model.waiting.empty() || !order.holdup.empty());
    for (std::size_t pool = 0; pool < world_.pools.size(); ++pool) {
      EXPECT_TRUE(!alive || order.grants[pool] >= tenant.claims[pool].least);
      EXPECT_TRUE(!order.funded || order.grants[pool] >= tenant.claims[pool].wanted) << "it pages needlessly";
    }
  }

  void consult() {
    Situation situation{world_.pools, world_.max_loaded, {}, next_ticket_};
    for (std::size_t i = 0; i < models_.size(); ++i)
      situation.tenants.push_back(tenant_of(models_[i], world_.shapes[i]));
    const Verdict verdict = decide(situation);
    for (std::size_t i = 0; i < models_.size(); ++i) obey(models_[i], situation.tenants[i], verdict.orders[i]);

    for (std::size_t pool = 0; pool < world_.pools.size(); ++pool) {
      Bytes held = 0;
      for (const Model& model : models_) held += bound_of(model, pool);
      EXPECT_LE(held, world_.pools[pool].budget);
    }
    const auto absent = std::ranges::count(models_, Phase::absent, &Model::phase);
    EXPECT_LE(std::ssize(models_) - absent, world_.max_loaded.value_or(100));
  }

  World world_;
  std::mt19937 random_;
  std::vector<Model> models_;
  Ticket next_ticket_ = 0;
  int ended_ = 0;
};

World random_world(unsigned seed) {
  std::mt19937 random(seed);
  const auto up_to = [&](int most) { return 1 + static_cast<int>(random() % most); };
  World world{.pools = {{"RAM", 100 + Bytes{40} * up_to(8)}}, .clients = up_to(24), .troubled = up_to(2) == 1};
  if (up_to(3) == 1) world.pools.push_back({"card", 100});
  if (up_to(4) == 1) world.max_loaded = up_to(2);
  for (int count = 1 + up_to(4); count > 0; --count) {
    world.shapes.push_back({Bytes(up_to(40)), Bytes(up_to(200)), Bytes(up_to(2) == 1 ? 0 : up_to(100)), up_to(4)});
  }
  return world;
}

TEST(Policy, KeepsTheBudgetAndServesEverybodyInRandomWorlds) {
  int pauses = 0;
  int shrinks = 0;
  for (unsigned seed = 0; seed < 60 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const World world = random_world(seed);
    Simulation simulation(world, seed);
    EXPECT_TRUE(simulation.serve(300)) << "a deadlock";
    int bound = 0;  // each model may have its turn first
    for (const Shape& shape : world.shapes) bound += (group_rounds + passing_rounds) * shape.slots;
    EXPECT_LE(simulation.most_passed, bound);
    pauses += simulation.pauses;
    shrinks += simulation.shrinks;
  }
  EXPECT_GT(pauses, 0);
  EXPECT_GT(shrinks, 0);
}

TEST(Policy, ModelsThatFitTogetherAreLoadedOnceAndNeverShrunk) {
  Simulation simulation({{{"RAM", 10'000}}, std::vector<Shape>(3, {30, 500, 0, 8}), {}, 32}, 1);
  ASSERT_TRUE(simulation.serve(1000));
  EXPECT_EQ(simulation.loads, 3);
  EXPECT_EQ(simulation.shrinks + simulation.pauses, 0);
}

// In the order of their coming, two of every three requests would need another model.
TEST(Policy, ModelsThatTakeTurnsServeWholeGroups) {
  const std::vector<Shape> shapes(3, {30, 600, 0, 8});
  Simulation evicting({{{"RAM", 1000}}, shapes, 1, 32}, 1);
  ASSERT_TRUE(evicting.serve(1000));
  EXPECT_LT(evicting.loads, 1000 / 15);

  Simulation shrinking({{{"RAM", 1000}}, shapes, {}, 32}, 1);
  ASSERT_TRUE(shrinking.serve(1000));
  EXPECT_EQ(shrinking.loads, 3);
  EXPECT_LT(shrinking.shrinks, 1000 / 15);
}

Tenant idle(const std::string& name, Bytes whole, std::int64_t last_use) {
  return {.name = name,
          .phase = Phase::loaded,
          .claims = {{50, whole, whole, 1000, whole, whole, whole}},
          .last_use = last_use};
}

Tenant newcomer(Bytes whole) { return {.name = "new", .claims = {{50, whole, whole, 1000}}, .waiting = {0}}; }

TEST(Policy, TheLongestIdleShrinksFirstAndGoesOnlyIfThatIsNotEnough) {
  Situation situation{{{"RAM", 1000}}, {}, {idle("old", 400, 1), idle("recent", 400, 2), newcomer(500)}, 1};
  Verdict verdict = decide(situation);
  EXPECT_THAT(verdict.orders[0].grants, ElementsAre(100));
  EXPECT_THAT(verdict.orders[1].grants, ElementsAre(400));
  EXPECT_THAT(verdict.sentences, ElementsAre(HasSubstr("Shrinking old")));
  EXPECT_FALSE(verdict.orders[2].load) << "the memory is not back yet";

  situation.tenants[0].claims[0] = {50, 400, 400, 1000, 100, 100, 100};
  EXPECT_TRUE(decide(situation).orders[2].load);

  situation.tenants[2] = newcomer(920);
  verdict = decide(situation);
  EXPECT_TRUE(verdict.orders[0].unload);
  EXPECT_THAT(verdict.orders[1].grants, ElementsAre(80));

  situation.tenants.pop_back();
  EXPECT_THAT(decide(situation).sentences, Contains(HasSubstr("Giving old its weights back")));
}

TEST(Policy, AnAnswerGivesWayOnlyWhenItHasGoneOnForLong) {
  Situation situation{{{"RAM", 1000}}, {}, {idle("busy", 700, 1), newcomer(700)}, 1};
  situation.tenants[0].turns = 1;
  situation.tenants[0].standing = {Role::running};
  EXPECT_EQ(decide(situation).orders[1].standing.role, Role::waiting);

  situation.tenants[0].long_winded = true;
  const Verdict verdict = decide(situation);
  EXPECT_EQ(verdict.orders[0].standing.role, Role::paused);
  EXPECT_EQ(verdict.orders[1].standing.role, Role::running);
}

using plan::test::card;
using plan::test::eight_billion;
using plan::test::with;

TEST(Appetite, WhatIsWantedHoldsItsTokensAndStaysWithinThePlan) {
  for (const plan::Machine& machine : {with(32 * GiB), with(6 * GiB), with(32 * GiB, {card(24 * GiB, 900e9)}),
                                       with(32 * GiB, {card(6 * GiB, 300e9)})}) {
    const plan::Wishes wishes{.parallel = 8};
    const plan::Plan plan = plan::test::planned(machine, wishes);
    const Appetite appetite(eight_billion(), wishes, plan);
    for (int tokens = 256; tokens <= plan.kv_tokens; tokens += tokens / 128 * 64) {
      std::vector<Bytes> wanted;
      for (const Claim& claim : appetite.claims(1, tokens, {})) {
        EXPECT_TRUE(std::ranges::is_sorted(std::array{claim.least, claim.whole, claim.wanted, claim.most}));
        wanted.push_back(claim.wanted);
      }
      const engine::Grant grant = appetite.grant(wanted, 1, tokens, false);
      EXPECT_GE(grant.cache_tokens, tokens);
      EXPECT_LE(grant.host, plan.devices[0].peak);
    }
  }
}

TEST(Appetite, AShortChatClaimsLittleMoreThanItsWeights) {
  const plan::Plan plan = plan::test::planned(with(32 * GiB, {card(24 * GiB, 900e9)}), {.parallel = 8});
  const Claim on_card = Appetite(eight_billion(), {.parallel = 8}, plan).claims(1, 1024, {}).at(1);
  EXPECT_EQ(on_card.most, plan.devices[1].peak + plan.devices[1].overhead);
  EXPECT_GT(on_card.most, 20 * GiB);
  EXPECT_LT(on_card.wanted, 9 * GiB);
}

TEST(Appetite, WindowsAreClaimedForEachRequestAndNotForEachToken) {
  const plan::Wishes wishes{.context = 32768, .parallel = 8};
  const graph::Graph& model = plan::test::windowed();
  const Appetite appetite(model, wishes, plan::test::planned(with(60 * GiB), wishes, model));
  const auto cache = [&](int jobs, int tokens) {
    const Claim claim = appetite.claims(jobs, tokens, {}).at(0);
    return claim.wanted - claim.whole;
  };
  EXPECT_EQ(cache(1, 1024), 128 * MiB);
  EXPECT_LT(cache(1, 16384), GiB);
  EXPECT_EQ(cache(8, 16384), 2 * GiB);
}

TEST(WishesForServing, RunManySequencesAndReachTheLongestContextThatFits) {
  plan::Wishes wishes = wishes_for_serving(eight_billion(), with(32 * GiB), {}, {}, {4096});
  EXPECT_EQ(wishes.parallel, default_parallel);
  EXPECT_EQ(plan::test::planned(with(32 * GiB), wishes).context, 131072);

  const plan::Machine small = with(8 * GiB, {card(12 * GiB, 300e9)});
  const int unasked = plan::test::planned(small, {.parallel = 3}).context;
  wishes = wishes_for_serving(eight_billion(), small, {}, 3, {plan::max_context, unasked + 64, 64});
  EXPECT_EQ(wishes.parallel, 3);
  EXPECT_EQ(wishes.context, unasked + 64);

  Bytes least = 40 * MiB;
  while (std::holds_alternative<plan::Refusal>(plan::make_plan(eight_billion(), with(least), {.min_speed = 0})))
    least += MiB;
  EXPECT_LT(wishes_for_serving(eight_billion(), with(least), {.min_speed = 0}, {}, {}).parallel, default_parallel);
}

TEST(Settings, ARequestCanOnlyLowerTheLimitOfLayersOnCards) {
  const Settings limited{.wishes = {.gpu_layers = 4}};
  EXPECT_EQ(limited.gpu_layers_for(99), 4);
  EXPECT_EQ(limited.gpu_layers_for(0), 0);
  EXPECT_EQ(limited.gpu_layers_for(-1), 4);
  EXPECT_EQ(limited.gpu_layers_for(std::nullopt), 4);
  EXPECT_EQ(Settings().gpu_layers_for(99), 99);
  EXPECT_EQ(Settings().gpu_layers_for(-1), std::nullopt);
}

}  // namespace
}  // namespace snug::scheduler
