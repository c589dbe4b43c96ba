// The real Cards and Probe over a scripted process. tests/test_recovery.py runs the real one.
#include "scheduler/cards.h"

#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>

#include "scheduler/test_probe.h"

namespace snug::scheduler {

// PROBE_SCRIPT is what goes wrong and where, such as "hang at Card0".
int scripted_probe() {
  os::Channel parent = os::join_parent("scripted");
  const std::string script = std::getenv("PROBE_SCRIPT");
  std::string buffer;
  while (const auto message = parent.receive(os::Channel::forever)) {
    const Question question = decode_question(*message);
    std::string place = "finding";
    Answer answer = std::vector<gpu::Card>{{"Card0", "first", 8 * GiB, 7 * GiB}, {"Card1", "second", 4 * GiB, 1 * GiB}};
    if (const auto* card = std::get_if<gpu::Card>(&question)) {
      place = card->id;
      answer = gpu::Speeds{3e11, 2e10, 1e13};
    } else if (const auto* check = std::get_if<CheckStages>(&question)) {
      place = "checking";
      answer = check->capacity > 1024 ? std::vector<std::size_t>{1, 2} : std::vector<std::size_t>{2};
    }
    if (script == "exit at " + place) std::_Exit(7);
    if (script == "hang at " + place) ::pause();
    if (script == "throw at " + place) answer = Failed{.message = "scripted"};
    parent.send(encode(answer, buffer));
  }
  return 0;
}

namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CardsTest : public testing::Test {
 protected:
  void SetUp() override { ::setenv("XDG_CACHE_HOME", cache.c_str(), 1); }

  void TearDown() override {
    cards.reset();
    EXPECT_EQ(::waitpid(-1, nullptr, WNOHANG), -1) << "a process is left";
    std::filesystem::remove_all(cache);
  }

  std::vector<plan::Gpu> read(const std::string& script, const Ceilings& ceilings = {}) {
    ::setenv("PROBE_SCRIPT", script.c_str(), 1);
    warnings.clear();
    Probe::Patience patience;
    if (script == "hang at finding") patience.finding = std::chrono::milliseconds(200);
    cards.emplace([this](std::string_view text) { warnings.emplace_back(text); }, patience);
    return cards->read(model, wishes, ceilings);
  }

  std::filesystem::path cache = testing::TempDir() + "snug-cards-" + std::to_string(::getpid());
  ModelFiles model{{"model"}, {{1, 1000}}};
  plan::Wishes wishes;
  std::optional<Cards> cards;
  std::vector<std::string> warnings;
};

TEST_F(CardsTest, AProbeThatFailsCostsItsCardsAndOneWarning) {
  for (const auto& [how, words] : {std::pair("exit", "status 7"), {"hang", "within 0.2 s"}, {"throw", "scripted"}}) {
    EXPECT_TRUE(read(std::string(how) + " at finding").empty());
    EXPECT_THAT(warnings, ElementsAre(HasSubstr(words)));
  }
}

TEST_F(CardsTest, ACardThatFailsCostsNoOtherAndKeepsItsPlace) {
  const std::vector<plan::Gpu> gpus = read("exit at Card0");
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("Card0 is not used")));
  EXPECT_EQ(gpus.at(0).ceiling, 0U);
  EXPECT_EQ(gpus.at(1).ceiling, std::nullopt);
  EXPECT_EQ(gpus.at(1).bytes_per_second, 3e11);
}

TEST_F(CardsTest, SpeedsAreMeasuredOnceUnlessANeighbourFillsTheCard) {
  read("");
  EXPECT_EQ(read("exit at Card0").at(0).multiply_adds_per_second, 1e13);
  EXPECT_TRUE(warnings.empty());
  read("exit at Card1");
  EXPECT_EQ(warnings.size(), 1U);
}

TEST_F(CardsTest, ACardThatIsRuledOutIsLeftAlone) {
  read("exit at Card0", {.cards = {{"Card0", {}}}});
  EXPECT_TRUE(warnings.empty());
  wishes.devices = {"second"};
  EXPECT_EQ(read("exit at Card0").size(), 2U);
  EXPECT_TRUE(warnings.empty());
}

TEST_F(CardsTest, TheLowerCeilingHoldsUntilItsTimeIsUp) {
  const std::vector<plan::Gpu> gpus = read("");
  remember_ceiling(model, gpus[0], {5 * GiB, std::chrono::hours(1)});
  remember_ceiling(model, gpus[1], {1 * GiB, std::chrono::seconds(0)});
  EXPECT_EQ(read("").at(1).ceiling, std::nullopt);
  EXPECT_EQ(read("", {.cards = {{"Card0", {6 * GiB}}}}).at(0).ceiling, 5 * GiB);
  EXPECT_EQ(read("", {.cards = {{"Card0", {4 * GiB}}}}).at(0).ceiling, 4 * GiB);
  model.versions[0].number = 2;
  EXPECT_EQ(read("").at(0).ceiling, std::nullopt);
}

TEST_F(CardsTest, StagesAreCheckedAtTheLargestCapacityThatThePlanGivesACard) {
  plan::Plan plan{.kv_tokens = 4096, .stages = {{0}, {1, 1024}, {1, 512}}, .devices = {{}, {.id = "Card1"}}};
  std::vector<plan::Gpu> gpus = read("");
  EXPECT_TRUE(cards->check(plan, {}, gpus));
  EXPECT_FALSE(cards->check(plan, {}, gpus));
  EXPECT_THAT(gpus[1].unsupported_stages, ElementsAre(2));
  plan.stages[1] = {1};
  EXPECT_TRUE(cards->check(plan, {}, gpus));
  EXPECT_THAT(gpus[1].unsupported_stages, ElementsAre(1, 2));
  EXPECT_TRUE(gpus[0].unsupported_stages.empty());

  gpus = read("exit at checking");
  EXPECT_TRUE(cards->check(plan, {}, gpus));
  EXPECT_EQ(gpus[1].ceiling, 0U);
  EXPECT_FALSE(cards->check(plan, {}, gpus));
  EXPECT_EQ(warnings.size(), 1U);
}

}  // namespace
}  // namespace snug::scheduler
