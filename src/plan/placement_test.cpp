// Plans with cards, and what holds for any model on any machine.
#include "plan/test_plans.h"

namespace snug::plan::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

std::vector<std::string> card_ids(const Plan& plan) {
  std::vector<std::string> ids;
  for (const DevicePlan& device : plan.devices) {
    if (device.kind == DeviceKind::gpu) ids.push_back(device.id);
  }
  return ids;
}

// The devices that a token visits with the context full, up to the head.
std::vector<int> route(const Plan& plan) {
  std::vector<int> devices;
  for (const StagePlace& place : std::span(plan.stages).first(plan.stages.size() - 1)) {
    const int device = place.until_capacity < plan.kv_tokens ? 0 : place.device;
    if (devices.empty() || devices.back() != device) devices.push_back(device);
  }
  return devices;
}

TEST(Placement, EachCardHasOneRunOfLayersAndTheFastestIsFilledFirst) {
  const Plan plan =
      planned(with(20 * GiB, {card(2 * GiB, 200e9), card(3 * GiB, 900e9), card(2 * GiB, 400e9)}), {.context = 4096});
  EXPECT_THAT(card_ids(plan), ElementsAre("GPU1", "GPU2", "GPU0"));
  EXPECT_THAT(route(plan), ElementsAre(0, 3, 2, 1));
  EXPECT_THAT(card_ids(planned(with(20 * GiB, {card(20 * GiB, 200e9), card(20 * GiB, 900e9)}), {.context = 4096})),
              ElementsAre("GPU1"));
}

TEST(Placement, ManyCardsAreUsedInSpiteOfOneThatIsNoUse) {
  std::vector<Gpu> gpus(12, card(1700 * MiB, 400e9));
  gpus[0] = card(500 * MiB, 900e9);
  EXPECT_EQ(layers_on_cards(planned(with(20 * GiB, gpus), {.context = 4096})), 32);
}

TEST(Placement, ACardSlowerThanTheHostServesOnlyIfItIsNamedOrBeatsTheDisk) {
  const std::vector<Gpu> slow = {card(16 * GiB, 20e9)};
  EXPECT_THAT(card_ids(planned(with(20 * GiB, slow), {.context = 4096})), ElementsAre());
  EXPECT_EQ(layers_on_cards(planned(with(20 * GiB, slow), {.context = 4096, .devices = {{"0"}}})), 32);

  const Plan short_of_memory = planned(with(5 * GiB, slow), {.context = 4096});
  EXPECT_THAT(layers_on_cards(short_of_memory), testing::AllOf(testing::Gt(8), testing::Lt(20)));
  EXPECT_GT(short_of_memory.tokens_per_second, 4 * planned(with(5 * GiB), {.context = 4096}).tokens_per_second);
}

TEST(Placement, TheHostAndItsCardsShareACommitLimit) {
  Machine machine = with(6 * GiB, {card(12 * GiB, 400e9)});
  const Plan unbound = planned(machine, {.context = 4096});
  EXPECT_EQ(layers_on_cards(unbound), 32);
  EXPECT_GT(unbound.devices[1].peak, 8 * GiB);

  double speed = 0;
  for (const Bytes spare : {0 * GiB, 2 * GiB, 5 * GiB, 12 * GiB}) {
    machine.host.spare_commit = spare;
    const Plan plan = planned(machine, {.context = 4096});
    Bytes committed = 0;
    for (const DevicePlan& device : plan.devices) committed += device.peak + device.overhead;
    EXPECT_LE(committed, 6 * GiB + spare);
    EXPECT_EQ(on_disk(plan) > 0, spare < 5 * GiB);
    EXPECT_GT(plan.tokens_per_second, 0.999 * speed);
    speed = plan.tokens_per_second;
  }
  EXPECT_EQ(speed, unbound.tokens_per_second);
}

TEST(Placement, LayersLeaveOneByOneAsTheCacheGrows) {
  const Plan plan = planned(with(40 * GiB, {card(10 * GiB, 400e9)}), {});
  EXPECT_EQ(plan.context, 131072);
  EXPECT_EQ(plan.devices[1].start.layers, 32);
  EXPECT_LT(plan.devices[1].layers, 16);
  const auto layers = std::span(plan.stages).subspan(1, 32);
  EXPECT_TRUE(std::ranges::is_sorted(layers, {}, &StagePlace::until_capacity));
  EXPECT_GE(layers[0].until_capacity, 8192);
}

TEST(Placement, AttentionGoesToTheCardBeforeExperts) {
  const Plan plan = planned(with(20 * GiB, {card(4 * GiB, 400e9)}), {.context = 8192}, mixture());
  EXPECT_EQ(std::tie(plan.devices[1].layers, plan.devices[1].expert_layers), std::tuple(16, 3));

  const Plan whole = planned(with(20 * GiB, {card(9 * GiB, 400e9), card(9 * GiB, 400e9)}), {}, mixture());
  EXPECT_THAT(route(whole), ElementsAre(0, 2, 1));
}

TEST(Placement, ACardMultipliesTheHostsMatricesWhereThatIsFaster) {
  Machine machine = with(20 * GiB, {card(4 * GiB, 400e9)});
  const Plan plan = planned(machine, {.context = 4096});
  EXPECT_EQ(plan.borrowing.device, 1);
  EXPECT_LT(plan.borrowing.from_tokens, plan.batch_tokens);
  machine.gpus[0].link_bytes_per_second = 0.5e9;
  EXPECT_EQ(planned(machine, {.context = 4096}).borrowing.device, 0);
  EXPECT_EQ(planned(with(20 * GiB, {card(16 * GiB, 400e9)}), {.context = 4096}).borrowing.device, 0);

  // Too small for a layer.
  const Plan lending = planned(with(20 * GiB, {card(700 * MiB, 400e9)}), {.context = 32768});
  EXPECT_EQ(std::tuple(lending.borrowing.device, layers_on_cards(lending)), std::tuple(1, 0));
}

TEST(Placement, TheWholeModelOnACardIsWorthASmallerBatch) {
  Machine machine = with(20 * GiB, {card(16 * GiB, 400e9)});
  const Plan roomy = planned(machine, {.context = 4096});
  machine.gpus[0].ceiling = roomy.devices[1].total() - 16 * MiB;
  const Plan plan = planned(machine, {.context = 4096});
  EXPECT_EQ(plan.tokens_per_second, roomy.tokens_per_second);
  EXPECT_LT(plan.batch_tokens, roomy.batch_tokens);
  EXPECT_THAT(plan.devices[1].limited_by, HasSubstr("failure"));
}

TEST(Placement, WhatACardCannotRunStaysOnTheHostAndThePlanSaysSo) {
  Machine machine = with(40 * GiB, {card(30 * GiB, 400e9)});
  machine.gpus[0].unsupported_stages = {5, 33};
  const Plan plan = planned(machine, {.context = 4096});
  EXPECT_EQ(layers_on_cards(plan), 31);
  EXPECT_THAT(plan.warnings, Contains(HasSubstr("2 of the model's 33 stages")));

  machine.gpus[0].unsupported_stages = {};
  machine.gpus[0].max_allocation = 128 * MiB;  // a layer's keys for 65,536 tokens
  const Plan too_long = planned(machine, {.context = 131072});
  EXPECT_EQ(layers_on_cards(too_long), 0);
  EXPECT_EQ(too_long.stages[1].until_capacity, 65536);
}

TEST(Placement, AFastIntegratedGpuTakesItsMemoryFromTheHost) {
  Machine machine = with(12 * GiB, {card(30 * GiB, 200e9)});
  machine.gpus[0].shares_host_memory = true;
  EXPECT_EQ(layers_on_cards(planned(machine, {.context = 4096})), 32);
  machine.host.available = 6 * GiB;
  EXPECT_GT(on_disk(planned(machine, {.context = 4096})), 2 * GiB);
}

class AnyPlacement : public testing::TestWithParam<int> {
 protected:
  std::uint32_t pick(std::uint32_t most) { return static_cast<std::uint32_t>(1 + random_() % most); }
  bool one_in(std::uint32_t count) { return pick(count) == 1; }

  // Of unequal layers.
  graph::Graph any_model() {
    gguf::Header header = models::test::make_header({pick(20), 256 * pick(6), 256 * pick(16), 8, 1U << (pick(4) - 1),
                                                     1 + pick(90000), pick(40000), one_in(3) ? 8U : 0U});
    for (gguf::Tensor& tensor : header.tensors) {
      if (tensor.type == gguf::Type::q8_0 && tensor.name.find("down") != std::string::npos && one_in(2)) {
        tensor.type = gguf::Type::f16;
      }
    }
    if (one_in(3)) std::erase_if(header.tensors, [](const auto& tensor) { return tensor.name == "output.weight"; });
    graph::Graph model = models::build_graph(header);
    if (GetParam() % 3 == 0) models::test::give_window(model, 1 + 23 * GetParam(), {0, 1, 3, 4, 6, 7, 9, 10, 12, 13});
    return model;
  }

  Machine any_machine(const graph::Graph& model) {
    Machine machine = with(64 * MiB * pick(32));
    machine.disk.bytes_per_second = 0.5e9 * pick(8);
    for (std::uint32_t count = pick(5); count > 1; --count) {
      Gpu& gpu = machine.gpus.emplace_back(card(16 * MiB * pick(48), one_in(4) ? 5e9 * pick(8) : 100e9 * pick(4)));
      gpu.traits.allowance = MiB * pick(64);
      gpu.traits.host_allowance = MiB * pick(64);
      if (one_in(4)) gpu.max_allocation = 4 * MiB * pick(16);
      if (one_in(6)) gpu.unsupported_stages = {pick(model.stages.size() - 1)};
    }
    if (!machine.gpus.empty() && one_in(4)) {
      std::ranges::min_element(machine.gpus, {}, &Gpu::bytes_per_second)->shares_host_memory = true;
    }
    return machine;
  }

  Wishes any_wishes(const graph::Graph& model) {
    Wishes wishes{.parallel = one_in(3) ? static_cast<int>(pick(8)) : 1, .min_speed = 0};
    if (one_in(2)) wishes.draft_tokens = 15;
    if (one_in(4)) wishes.kv_type = gguf::Type::q8_0;
    if (one_in(6)) wishes.gpu_layers = pick(model.layers);
    return wishes;
  }

  static void expect_never_slower(const graph::Graph& model, const Machine& machine, const Wishes& wishes,
                                  Bytes& growing) {
    const Bytes before = growing;
    double speed = 0;
    for (growing = 24 * MiB; growing < 4 * GiB && !HasFailure(); growing += growing / 5) {
      SCOPED_TRACE(growing);
      const auto outcome = make_plan(model, machine, wishes);
      const auto* plan = std::get_if<Plan>(&outcome);
      if (plan == nullptr) {
        EXPECT_GT(std::get<Refusal>(outcome).needed, std::get<Refusal>(outcome).available);
        EXPECT_EQ(speed, 0);
        continue;
      }
      expect_within_limits(model, machine, *plan);
      EXPECT_GE(plan->tokens_per_second, speed);
      speed = plan->tokens_per_second;
    }
    growing = before;
  }

 private:
  std::mt19937 random_{static_cast<unsigned>(GetParam())};
};

TEST_P(AnyPlacement, StaysWithinEveryLimitAndMoreMemoryIsNeverSlower) {
  const graph::Graph model = any_model();
  Machine machine = any_machine(model);
  Wishes wishes = any_wishes(model);
  if (const auto outcome = make_plan(model, machine, wishes); std::holds_alternative<Plan>(outcome)) {
    expect_within_limits(model, machine, std::get<Plan>(outcome));
  }
  wishes.context = pick(one_in(2) ? 2000 : 20000);
  expect_never_slower(model, machine, wishes, machine.host.available);
  for (Gpu& gpu : machine.gpus) expect_never_slower(model, machine, wishes, gpu.free);
}

INSTANTIATE_TEST_SUITE_P(Seeds, AnyPlacement, testing::Range(0, 48));

}  // namespace
}  // namespace snug::plan::test
