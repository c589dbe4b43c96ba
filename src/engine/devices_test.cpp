// Plans over fake cards and the host, against the same tokens on the host alone.
#include "engine/devices.h"

#include <gmock/gmock.h>

#include "engine/devices_test_card.h"
#include "models/models.h"
#include "models/test_model.h"
#include "plan/needs.h"

namespace snug::engine {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;
using Logits = std::vector<float>;
using Places = std::vector<plan::StagePlace>;

struct Variant {
  std::uint32_t experts;
  gguf::Type kv_type;
};

class DevicesTest : public testing::TestWithParam<Variant> {
 protected:
  DevicesTest() {
    const models::test::Shape shape{.layers = 3, .width = 128, .context = 1024, .experts = GetParam().experts};
    models::test::write_model(models::test::make_header(shape), path);
    gguf::ModelFile file = gguf::open({&path, 1});
    model = models::build_graph(file.header);
    files = std::move(file.parts);
  }
  ~DevicesTest() override { std::filesystem::remove(path); }

  // A place for each layer, and one for the head. The experts go with their layer.
  plan::Plan make_plan(const Places& places = {}) const {
    plan::Plan plan{.context = 1000, .parallel = 3, .kv_tokens = 1000, .batch_tokens = 96, .ring_slots = 2};
    plan.kv_type = GetParam().kv_type;
    plan.devices = {{.peak = GiB}, {.id = "A", .peak = GiB}, {.id = "B", .peak = GiB}};
    for (const graph::Stage& stage : model.stages) {
      if (places.empty()) break;
      plan.stages.push_back(stage.kind == graph::StageKind::input ? plan::StagePlace{} : places[stage.layer]);
    }
    return plan;
  }
  plan::Plan moving_plan() const { return make_plan({{1, 256}, {1, 512}, {2, 512}, {1}}); }

  void unload() {
    devices.reset();
    EXPECT_TRUE(!ledger || ledger->used() == 0);
    EXPECT_TRUE(log.ledgers.empty());
  }

  void load(const plan::Plan& plan, const Progress& progress = ignore_progress) {
    unload();
    lengths = {};
    logits.clear();
    ledger.emplace(plan.devices[0].peak, [this] { return memory::Room{room(), "a neighbour"}; });
    devices.emplace(model, files, plan, pool, *ledger, [this](auto& graph, auto parts, auto& options, auto& account) {
      return std::make_unique<test::FakeCard>(graph, parts, options, account, log);
    });
    devices->load(progress);
  }

  void resize(int sequence, int tokens) {
    const int pages = devices->cache_pages(sequence);
    try {
      devices->resize_cache(sequence, tokens);
    } catch (const backends::DeviceError&) {
      throw;
    } catch (const Error& error) {
      EXPECT_EQ(error.failure(), Failure::memory);
      EXPECT_EQ(devices->cache_pages(sequence), pages);
      expect_the_footprints_cache();
      ++refusals;
      devices->resize_cache(sequence, tokens);
    }
    lengths[sequence] = tokens;
    expect_the_footprints_cache();
  }

  void expect_the_footprints_cache() const {
    const cpu::Footprint footprint(model, {.kv_type = GetParam().kv_type});
    cpu::CacheBytes held;
    for (std::size_t stage = 0; stage < model.stages.size(); ++stage) {
      if (devices->device_of(stage) == 0) held = held + footprint.cache(stage);
    }
    const int pages = devices->cache_pages(0) + devices->cache_pages(1) + devices->cache_pages(2);
    EXPECT_EQ(ledger->used(memory::Tag::kv), held.page * pages + held.window_page * devices->pages().window.in_use());
  }

  // Adds this many tokens to each sequence, in one pass. They depend on the position and the `topic`.
  void feed(std::array<int, 3> counts, int topic = 0) {
    devices->tend();
    std::vector<Token> tokens;
    std::vector<graph::Run> runs;
    std::vector<int> outputs;
    for (int sequence = 0; sequence < 3; ++sequence) {
      if (counts[sequence] == 0) continue;
      const int first = lengths[sequence];
      runs.push_back({sequence, first, static_cast<int>(tokens.size()), counts[sequence]});
      resize(sequence, first + counts[sequence]);
      for (int at = first; at < lengths[sequence]; ++at) tokens.push_back((at * at / 7 + sequence + topic) % 100);
      outputs.push_back(static_cast<int>(tokens.size()) - 1);
    }
    devices->run({tokens, runs, outputs});
    for (int i = 0; i < std::ssize(outputs); ++i) {
      for (const auto row : {devices->logits(i), devices->pooled(i)})
        std::ranges::copy(row, std::back_inserter(logits));
    }
  }

  // The cards' capacity goes to 512 in mid-answer, and to 768; then back to 256, and up again.
  Logits converse(const plan::Plan& plan) {
    load(plan);
    for (const auto counts : {std::array{30, 40, 20}, {33, 30, 30}, {1, 1, 1}, {1, 1, 1}, {1, 60, 30}, {90, 0, 1}}) {
      feed(counts);
    }
    feed({1, 1, 1});
    feed({40, 1, 1});
    resize(1, 0);
    resize(2, 0);
    resize(0, 50);
    for (const auto counts : {std::array{1, 0, 0}, {20, 0, 70}, {1, 5, 1}, {1, 1, 1}}) feed(counts, 1);
    return logits;
  }

  std::vector<int> layers_devices() const {
    std::vector<int> found;
    for (std::size_t stage = 0; stage < model.stages.size(); ++stage) {
      if (model.stages[stage].kind == graph::StageKind::layer) found.push_back(devices->device_of(stage));
    }
    return found;
  }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / ("snug-" + std::to_string(std::random_device()()) + ".gguf");
  graph::Graph model;
  std::vector<os::InputFile> files;
  cpu::ThreadPool pool{1};
  std::function<Bytes()> room = [] { return GiB; };
  test::CardLog log;
  std::optional<memory::Ledger> ledger;
  std::optional<Devices> devices;
  std::array<int, 3> lengths{};
  Logits logits;
  int refusals = 0;
};

TEST_P(DevicesTest, AnyPlacementGivesTheHostsLogits) {
  const Logits expected = converse(make_plan());
  EXPECT_EQ(log.calls, 0);
  for (const Places& places : {Places{{1}, {1}, {1}, {1}},
                               {{1}, {2}, {2}, {1}},
                               {{0}, {2}, {0}, {2}},
                               {{1, 0}, {1, 256}, {1, 256}, {1, 512}}}) {
    EXPECT_TRUE(converse(make_plan(places)) == expected);
  }
  plan::Plan split = moving_plan();
  for (std::size_t stage = 1; stage < model.stages.size(); stage += 2) split.stages[stage] = {};
  EXPECT_TRUE(converse(split) == expected);
  split = moving_plan();
  for (std::size_t stage = 2; stage < model.stages.size(); stage += 2) split.stages[stage] = {};
  EXPECT_TRUE(converse(split) == expected);
  EXPECT_EQ(refusals, 0);
}

TEST_P(DevicesTest, RunsNeighboursInOneCallAndOpensNoIdleCard) {
  load(make_plan({{2}, {2}, {0}, {2}}));
  feed({5});
  const std::size_t head = model.stages.size() - 1;
  EXPECT_THAT(log.runs, ElementsAre(Pair(1, 1 + (head - 1) / 3 * 2), Pair(head, head + 1)));
  EXPECT_THAT(log.ledgers, ElementsAre(testing::Key("B")));
}

TEST_P(DevicesTest, LayersLeaveBeforeTheCardGrowsAndReturnOnlyWellBelow) {
  plan::Plan plan = make_plan({{1, 256}, {1, 512}, {1}, {0}});
  const gpu::Footprint footprint(model, {}, {plan::batch_limits(plan), plan.kv_type});
  plan.devices[1].peak = 0;
  for (const int capacity : {256, 512, 768, 1024}) {
    Bytes size = footprint.scratch_bytes(capacity);
    for (std::size_t stage = 0; stage < model.stages.size(); ++stage) {
      if (plan.stages[stage].device == 0 || plan.stages[stage].until_capacity < capacity) continue;
      size += footprint.weight_bytes(stage) + footprint.kv_bytes(stage, capacity);
    }
    plan.devices[1].peak = std::max(plan.devices[1].peak, size);
  }
  load(plan);
  const Bytes first_weights = ledger->used(memory::Tag::weights);
  const auto at = [&](int tokens) {
    resize(0, tokens);
    devices->tend();
    return layers_devices();
  };
  EXPECT_THAT(at(256), ElementsAre(1, 1, 1));
  EXPECT_THAT(at(257), ElementsAre(0, 1, 1));
  EXPECT_GT(ledger->used(memory::Tag::weights), first_weights);
  EXPECT_THAT(at(256), ElementsAre(0, 1, 1));
  EXPECT_THAT(at(1000), ElementsAre(0, 0, 1));
  EXPECT_THAT(at(257), ElementsAre(0, 0, 1));
  EXPECT_THAT(at(256), ElementsAre(0, 1, 1));
  EXPECT_THAT(at(128), ElementsAre(1, 1, 1));
  EXPECT_EQ(ledger->used(memory::Tag::weights), first_weights);
  EXPECT_EQ(refusals, 0);
}

TEST_P(DevicesTest, AShortConversationThatOutlivesALongOneGetsTheCardBack) {
  const auto outlive = [&](const plan::Plan& plan, bool beside_a_long_one) {
    load(plan);
    if (beside_a_long_one) resize(0, 800);
    feed({0, 70});
    resize(0, 0);
    feed({0, 2});
    return logits;
  };
  const Logits expected = outlive(make_plan(), false);
  EXPECT_TRUE(outlive(make_plan(), true) == expected);
  EXPECT_TRUE(outlive(make_plan({{1, 256}, {2}, {0}, {1}}), true) == expected);
  EXPECT_THAT(layers_devices(), ElementsAre(1, 2, 0));
}

TEST_P(DevicesTest, TokensThatWereRolledBackChangeNoLogit) {
  load(moving_plan());
  feed({70});
  feed({3});
  const Logits expected(logits.end() - model.vocabulary - model[model.pooled].width, logits.end());
  resize(0, 70);
  for (int i = 0; i < 3; ++i) feed({90}, 1);
  resize(0, 70);
  logits.clear();
  feed({3});
  EXPECT_TRUE(logits == expected);
}

TEST_P(DevicesTest, CountsProgressOnceOverTheCardsAndThenTheHost) {
  std::vector<std::pair<Bytes, Bytes>> reports;
  load(make_plan({{1}, {0}, {2}, {0}}), [&](std::string_view /*step*/, Bytes done, Bytes total) {
    reports.emplace_back(done, total);
    if (log.takes < 2) {
      EXPECT_EQ(ledger->used(memory::Tag::weights), cpu::Footprint(model, {}).fixed_weight_bytes());
    }
  });
  ASSERT_GE(reports.size(), 4);
  EXPECT_TRUE(std::ranges::is_sorted(reports));
  EXPECT_THAT(reports, testing::Each(Pair(testing::_, reports.back().first)));
}

TEST_P(DevicesTest, BorrowsACardForLargeBatchesWithWeightsFromMemoryOrDisk) {
  const Logits expected = converse(make_plan());
  plan::Plan plan = moving_plan();
  plan.borrowing = {2, 20};
  EXPECT_TRUE(converse(plan) == expected);
  EXPECT_FALSE(log.borrowed.empty());

  plan.stages.clear();
  load(plan);
  const auto borrowed_for = [&](int tokens) {
    log.borrowed.clear();
    feed({tokens});
    return log.borrowed.size();
  };
  // A router ends a run. An expert gets half of the tokens. After the last attention one row is left.
  EXPECT_EQ(borrowed_for(19), 0);
  EXPECT_EQ(borrowed_for(20), GetParam().experts > 0 ? 3 : 1);
  EXPECT_EQ(borrowed_for(40), GetParam().experts > 0 ? 3 : 1);
  EXPECT_EQ(log.borrowed.front().first, model.stages[1].first_node);
  for (std::size_t run = 1; run < log.borrowed.size(); ++run) {
    EXPECT_EQ(log.borrowed[run].first, log.borrowed[run - 1].second);
  }
  EXPECT_TRUE(std::holds_alternative<graph::Matmul>(model.nodes[log.borrowed.back().second].operation));

  plan = moving_plan();
  plan.borrowing = {2, 20};
  plan.cushion = 2 * GiB;  // leaves no room for any matrix
  for (const bool can_borrow : {true, false}) {
    log.can_borrow = can_borrow;
    EXPECT_TRUE(converse(plan) == expected);
    EXPECT_EQ(ledger->used(memory::Tag::weights), cpu::Footprint(model, {}).fixed_weight_bytes());
  }
}

TEST_P(DevicesTest, ACardThatSharesTheHostsMemoryStaysWithinTheMachinesRoom) {
  plan::Plan plan = make_plan({{1, 256}, {1}, {1}, {1}});
  plan.devices[1].shares_host_memory = true;
  load(plan);
  resize(0, 257);
  const Bytes held = log.ledgers["A"]->used();
  room = [] { return memory::Ledger::headroom; };
  EXPECT_THAT([&] { devices->resize_cache(0, 1000); },
              testing::ThrowsMessage<Error>(HasSubstr("no room for a card that shares the host's memory")));
  EXPECT_EQ(log.ledgers["A"]->used(), held);
  resize(0, 10);
  devices->tend();
  EXPECT_THAT(layers_devices(), ElementsAre(0, 1, 1));
  room = [] { return GiB; };
  devices->tend();
  EXPECT_THAT(layers_devices(), ElementsAre(1, 1, 1));
}

TEST_P(DevicesTest, LayersWithAWindowMoveAndArePackedWithTheirFewPages) {
  models::test::give_window(model, 40, {0, 2});
  const auto outlive = [&](plan::Plan plan, bool slides) {
    plan.window_tokens = slides ? 512 : 1024;
    load(plan);
    const auto slide_and_feed = [&](std::array<int, 3> counts) {
      for (int sequence = 0; slides && sequence < 3; ++sequence) devices->mark(sequence, {lengths[sequence]});
      feed(counts);
    };
    for (int pass = 0; pass < 8; ++pass) slide_and_feed({90});
    slide_and_feed({6, 70});
    EXPECT_EQ(devices->pages().window.in_use(), slides ? 3 + 2 : 12 + 2);
    EXPECT_EQ(devices->resumable(0, 640), 640);
    EXPECT_EQ(devices->resumable(0, 600), slides ? 0 : 600);
    resize(0, 0);
    slide_and_feed({0, 2});
    return logits;
  };
  const Logits expected = outlive(make_plan(), false);
  EXPECT_TRUE(outlive(make_plan(), true) == expected);
  EXPECT_TRUE(outlive(make_plan({{1, 512}, {1}, {2}, {1}}), true) == expected);
  EXPECT_THAT(layers_devices(), ElementsAre(1, 1, 2));
  EXPECT_EQ(log.drops, GetParam().experts > 0 ? 2 : 1);
}

using DevicesSweep = DevicesTest;

TEST_P(DevicesSweep, AnyOneRefusalByTheHostLosesNothing) {
  const Logits expected = converse(make_plan());
  plan::Plan plan = moving_plan();
  plan.devices[2].shares_host_memory = true;
  int readings = 0;
  int refused = -1;
  room = [&] { return readings++ == refused ? 0 : GiB; };
  load(plan);
  const int readings_at_load = std::exchange(readings, 0);
  converse(plan);
  const int all_readings = readings;
  for (refused = 0; refused < all_readings; ++refused) {
    readings = 0;
    try {
      EXPECT_TRUE(converse(plan) == expected) << refused;
    } catch (const Error& error) {
      ASSERT_LT(refused, readings_at_load) << error.what();
      ASSERT_EQ(error.failure(), Failure::memory);
    }
  }
  EXPECT_GT(refusals, 20);
  unload();
}

TEST_P(DevicesSweep, AnyFailureOfACardComesThroughAndLeaksNothing) {
  plan::Plan plan = moving_plan();
  plan.borrowing = {2, 91};
  converse(plan);
  ASSERT_TRUE(log.drops > 3 && log.takes > std::ssize(model.stages) && !log.borrowed.empty());
  const int all_calls = log.calls;
  for (log.failing_call = 0; log.failing_call < all_calls; ++log.failing_call) {
    log.calls = 0;
    EXPECT_THROW(converse(plan), backends::DeviceError) << log.failing_call;
  }
  unload();
}

std::string name_of(const testing::TestParamInfo<Variant>& info) {
  return (info.param.experts > 0 ? "Experts" : "Dense") + std::string(gguf::info(info.param.kv_type).name);
}

INSTANTIATE_TEST_SUITE_P(All, DevicesTest,
                         testing::Values(Variant{0, gguf::Type::f16}, Variant{4, gguf::Type::f16},
                                         Variant{0, gguf::Type::q8_0}, Variant{4, gguf::Type::q4_0}),
                         name_of);
INSTANTIATE_TEST_SUITE_P(All, DevicesSweep, testing::Values(Variant{4, gguf::Type::f16}), name_of);

}  // namespace
}  // namespace snug::engine
