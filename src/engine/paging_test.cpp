#include <gmock/gmock.h>

#include <atomic>
#include <thread>

#include "base/error.h"
#include "engine/devices.h"
#include "models/models.h"
#include "models/test_model.h"

namespace snug::engine {
namespace {

using memory::Tag;
using testing::HasSubstr;
using testing::ThrowsMessage;

// Wide enough that a matrix has several slices, and the last a part of a panel. The parameter is the number of experts.
class PagingTest : public testing::TestWithParam<std::uint32_t> {
 protected:
  PagingTest() {
    const std::uint32_t hidden = GetParam() > 0 ? 1056 : 4128;
    models::test::write_model(
        models::test::make_header({.width = 512, .hidden = hidden, .vocabulary = 4100, .experts = GetParam()}), path);
    gguf::ModelFile file = gguf::open({&path, 1});
    model = models::build_graph(file.header);
    files = std::move(file.parts);
    load(GiB);
    whole = ledger->used();
    fixed = whole - ledger->used(Tag::weights);
    expected = answer();
  }

  ~PagingTest() override {
    devices.reset();
    std::filesystem::remove(path);
  }

  void load(Bytes limit, int slots = 4, Bytes cushion = 0) {
    devices.reset();
    ledger.emplace(limit, [this] {
      ++readings;
      return memory::Room{machine - std::min<Bytes>(machine, ledger->used()), "a test"};
    });
    const plan::Plan plan{.context = 128, .kv_tokens = 128, .batch_tokens = 8, .ring_slots = slots, .cushion = cushion};
    devices.emplace(model, files, plan, pool, *ledger).load(ignore_progress);
    devices->become_elastic();
  }

  // A pass without an output, which skips the last nodes, one with, and then single tokens.
  std::vector<float> answer() {
    std::vector<float> logits;
    devices->resize_cache(0, 64);
    int position = 0;
    for (const int rows : {8, 5, 1, 1, 1, 1, 1, 1}) {
      std::vector<Token> tokens(rows);
      for (int i = 0; i < rows; ++i) tokens[i] = 4099 - (position + i) * 211;
      const graph::Run run{.first_position = position, .rows = rows};
      const int last = rows - 1;
      devices->run({tokens, {&run, 1}, {&last, position > 0 ? 1U : 0U}});
      if (position > 0) std::ranges::copy(devices->logits(0), std::back_inserter(logits));
      position += rows;
    }
    return logits;
  }

  // Gives up after a minute, so that a fault fails rather than hangs.
  template <class Condition>
  static bool eventually(const Condition& condition) {
    for (int tries = 0; tries < 6000 && !condition(); ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return condition();
  }

  const std::filesystem::path path = models::test::temporary_path();
  graph::Graph model;
  std::vector<os::InputFile> files;
  std::atomic<Bytes> machine = GiB;
  std::atomic<int> readings = 0;
  cpu::ThreadPool pool{2};
  std::optional<memory::Ledger> ledger;
  std::optional<Devices> devices;
  Bytes whole = 0;
  Bytes fixed = 0;
  std::vector<float> expected;
};

TEST_P(PagingTest, AnyShareOfTheWeightsGivesTheSameLogits) {
  for (const auto& [tenths, slots] : {std::pair(0, 4), {0, 2}, {1, 3}, {3, 4}, {5, 2}, {8, 4}, {10, 4}}) {
    const Bytes limit = fixed + MiB + (whole - fixed) * tenths / 10;
    load(limit, slots);
    EXPECT_GT(ledger->used() + 2 * MiB, std::min(limit, whole - 4 * MiB)) << "the weights must take the room";
    EXPECT_TRUE(answer() == expected) << tenths << " tenths, " << slots << " slots";
  }
}

TEST_P(PagingTest, WeightsGiveWayToTheCacheAndComeBack) {
  load(whole);
  EXPECT_EQ(ledger->used(), whole);
  EXPECT_TRUE(answer() == expected);
  EXPECT_LT(ledger->used(Tag::weights), whole - fixed);
  devices->resize_cache(0, 0);
  devices->tend();
  EXPECT_EQ(ledger->used(), whole);
  EXPECT_TRUE(answer() == expected);
}

TEST_P(PagingTest, WeightsGiveWayToANeighbourWhileBusyOrIdleAndComeBack) {
  constexpr Bytes cushion = 4 * MiB;
  load(GiB, 4, cushion);
  answer();  // from here on, only the watch can make the weights give way
  std::jthread neighbour([&] {
    for (machine = whole + cushion; machine > fixed + 3 * cushion; machine -= MiB) {
      EXPECT_TRUE(eventually([&] { return ledger->used() + cushion / 2 < machine; }));
    }
  });
  while (machine > fixed + 4 * cushion) ASSERT_TRUE(answer() == expected);
  neighbour.join();
  // The last answer may have outlasted the calm time.
  machine = ledger->used() + cushion / 2;
  EXPECT_TRUE(eventually([&] { return ledger->used() + cushion / 2 < machine && devices->tend(); }));

  machine = GiB;
  EXPECT_TRUE(devices->tend()) << "nothing is taken back at once";
  EXPECT_TRUE(eventually([&] { return !devices->tend(); }));
  EXPECT_EQ(ledger->used(Tag::weights), whole - fixed);
  EXPECT_TRUE(answer() == expected);
}

TEST_P(PagingTest, ALargeCushionShrinksWithTheLimit) {
  machine = 16 * GiB;
  load(GiB, 4, 320 * MiB);
  const auto wait_for_two_readings = [&] {
    const int before = readings;
    ASSERT_TRUE(eventually([&] { return readings >= before + 2; }));
  };
  wait_for_two_readings();
  machine = whole + 100 * MiB;
  wait_for_two_readings();
  EXPECT_EQ(ledger->used(), whole);
}

TEST_P(PagingTest, ASteadyPagedRunDoesNotReadTheMachine) {
  load(fixed + (whole - fixed) / 2);
  answer();
  const int before = readings;
  devices->tend();
  answer();
  EXPECT_EQ(readings, before);
}

TEST_P(PagingTest, AFileThatChangesIsAnErrorOnlyWhenItIsRead) {
  std::fstream(path, std::ios::in | std::ios::out).seekp(-1, std::ios::end).put('x');
  std::filesystem::last_write_time(path, {});  // the clock may not have ticked
  EXPECT_TRUE(answer() == expected);

  files[0] = os::InputFile(path);
  load(fixed + 4 * MiB);
  answer();
  std::filesystem::resize_file(path, files[0].size() / 2);
  EXPECT_THAT([&] { answer(); },
              ThrowsMessage<Error>(testing::AnyOf(HasSubstr("was changed"), HasSubstr("cut short"))));
}

TEST_P(PagingTest, AFileThatIsRemovedIsAnError) {
  load(fixed + 4 * MiB);
  std::filesystem::remove(path);
  EXPECT_THAT([&] { answer(); }, ThrowsMessage<Error>(HasSubstr("was removed")));
}

TEST_P(PagingTest, RowsAreCopiedAsTheyLieInTheFile) {
  devices.reset();
  ledger.emplace(fixed + (whole - fixed) / 2);
  cpu::Pager pager(model, files, 2, pool, *ledger);
  pager.host(std::vector<bool>(model.stages.size(), true));
  pager.fill(GiB, {});
  for (std::size_t id = 0; id < model.weights.size(); ++id) {
    const graph::Weight& weight = model.weights[id];
    if (weight.use == graph::Use::vector) continue;
    std::vector<std::byte> copied(weight.row_bytes() * (weight.rows - 2));
    std::vector<std::byte> read(copied.size());
    const int expert = static_cast<int>(weight.experts.size()) - 1;
    pager.copy_rows(static_cast<graph::WeightId>(id), {&expert, 1}, 1, weight.rows - 2, copied.data());
    files[0].read(weight.experts.back().offset + weight.row_bytes(), read);
    EXPECT_TRUE(copied == read) << weight.name;
  }
}

TEST(Residence, WhatStaysIsSpreadEvenly) {
  const graph::Graph large = models::build_graph(models::test::make_header({32, 2048, 4096, 16, 4, 32000}));
  const cpu::Slices slices(large);
  memory::Ledger account(GiB, [] { return memory::Room{GiB, ""}; });
  cpu::Residence residence(slices, account);
  residence.set_needs(std::vector(slices.sheets().size(), cpu::Need::every_row));
  std::vector<int> added;
  residence.grow(residence.missing_bytes() / 2, added);
  residence.shrink(residence.resident_bytes() / 2);
  for (int first = 0; first + 32 < slices.count(); ++first) {
    int resident = 0;
    for (int slice = first; slice < first + 32; ++slice) resident += residence.panels(slice) != nullptr ? 1 : 0;
    ASSERT_NEAR(resident, 8, 2) << first;
  }
}

INSTANTIATE_TEST_SUITE_P(Experts, PagingTest, testing::Values(0, 6));

}  // namespace
}  // namespace snug::engine
