#include "plan/spread.h"

#include "base/error.h"
#include "graph/attention.h"
#include "plan/test_plans.h"

namespace snug::plan::test {
namespace {

Peer peer(std::string name, Machine machine, Link link = {}) { return {{std::move(name)}, std::move(machine), link}; }

Machine led_by(Machine leader, std::vector<Peer> others, Site own = {}) {
  leader.peers = std::make_shared<Peers>(Peers{std::move(others), std::move(own)});
  return leader;
}

// Checks each share as a plan of its own.
Plan spread_over(const Machine& machine, const Wishes& wishes, const graph::Graph& model = eight_billion()) {
  Plan plan = std::get<Plan>(make_plan(model, machine, wishes));
  int next_layer = 0;
  for (const Share& share : plan.spread->shares) {
    EXPECT_EQ(share.layers.first, std::exchange(next_layer, share.layers.end));
    EXPECT_EQ(share.plan.context, plan.context);
    EXPECT_GE(share.plan.kv_tokens, plan.kv_tokens);
    EXPECT_GE(share.plan.window_tokens, graph::window_of(model) > 0 ? plan.window_tokens : 0);
    EXPECT_GE(share.plan.batch_tokens, plan.spread->parcel_tokens);
    const auto& others = machine.peers->others;
    const auto host = std::ranges::find(others, share.contact.name, [](const Peer& each) { return each.contact.name; });
    expect_within_limits(graph::share_of(model, share.layers), host->machine, share.plan);
  }
  EXPECT_EQ(plan.spread->own.first, next_layer);
  EXPECT_EQ(plan.spread->own.end, model.layers);
  expect_within_limits(graph::share_of(model, plan.spread->own), machine, plan);
  return plan;
}

TEST(Spread, HostsThatAreTooSmallAloneHoldAModelInMemory) {
  const Machine machine = led_by(with(3 * GiB), {peer("b", with(5 * GiB)), peer("c", with(3 * GiB))});
  for (const graph::Graph* model : {&eight_billion(), &windowed()}) {
    const Plan plan = spread_over(machine, {.context = 4096, .parallel = 4}, *model);
    EXPECT_EQ(plan.spread->shares.size(), 2U);
    EXPECT_FALSE(plan.pages);
  }
}

TEST(Spread, AnotherHostsCardTakesLayers) {
  const Plan plan = spread_over(led_by(with(16 * GiB), {peer("b", with(4 * GiB, {card(12 * GiB, 400e9)}))}), {2048});
  EXPECT_GE(layers_on_cards(plan.spread->shares.at(0).plan), 30);
}

TEST(Spread, AHostThatWouldSlowTheRunIsLeftOutWithTheReason) {
  Machine laptop = with(16 * GiB);
  laptop.host.cores = 2;  // so that a second one is worth having for prompts
  Machine slow = laptop;
  slow.host.bytes_per_second = 1e9;
  const Machine machine = led_by(laptop, {peer("slow", slow), peer("far", laptop, {125e6, 0.2}),
                                          peer("small", with(40 * MiB)), peer("equal", laptop)});
  const Plan plan = spread_over(machine, {2048});
  EXPECT_THAT(
      notes_on_hosts(plan),
      testing::UnorderedElementsAre(testing::StartsWith("slow is left out: it would slow the run down"),
                                    testing::StartsWith("far is left out: it would slow the run down"),
                                    testing::StartsWith("small is left out: it lacks"),
                                    "the model is spread: layers 1 to 16 on equal, and layers 17 to 32 on this host"));
}

TEST(Spread, RanksOnOneHostShareItsMemory) {
  const Site site{"a kernel", "a limit", 12 * GiB};
  Peer twin = peer("twin", with(12 * GiB));
  twin.site = site;
  Machine machine = led_by(with(12 * GiB), {twin}, site);
  std::const_pointer_cast<Peers>(machine.peers)->even_shares = true;
  const Plan plan = spread_over(machine, {2048});
  EXPECT_LE(plan.devices[0].budget + plan.spread->shares.at(0).plan.devices[0].budget, 12 * GiB);
}

TEST(Spread, ARefusalNamesEachHostsBudget) {
  const Machine machine = led_by(with(GiB), {peer("b", with(GiB))});
  const auto refusal = std::get<Refusal>(make_plan(eight_billion(), machine, {.context = 2048, .min_speed = 2}));
  EXPECT_GT(refusal.needed, 8 * GiB);
  EXPECT_LT(refusal.available, 2 * GiB);
  EXPECT_THAT(refusal.reason, testing::HasSubstr("on b, limited by the container"));
}

TEST(Spread, ALinksSpeedIsInBitsOrBytes) {
  for (const char* text : {"1Gbit/s", "1 Gbps", "1gbit", "1000Mb/s", " 125MB/s ", "125000000"}) {
    EXPECT_EQ(parse_link_speed(text), 125e6) << text;
  }
  for (const char* text : {"", "1G", "0Gbit", "fast", "-1Gbit"}) EXPECT_THROW(parse_link_speed(text), Error) << text;
}

}  // namespace
}  // namespace snug::plan::test
