#include "scheduler/recovery.h"

#include <gmock/gmock.h>

#include <random>

#include "base/error.h"

namespace snug::scheduler {
namespace {

using testing::EndsWith;

constexpr Bytes allowance = 400 * MiB;

plan::DevicePlan card(const char* id, Bytes buffers) {
  return {.kind = plan::DeviceKind::gpu, .weights = buffers, .overhead = allowance, .id = id, .peak = buffers};
}

plan::Plan two_cards(Bytes buffers = 16 * GiB) {
  return {.devices = {{.weights = 8 * GiB}, card("A", buffers), card("B", 16 * GiB)}};
}

std::optional<Bytes> ceiling_after(Cause cause, Bytes held, int earlier) {
  const auto ceiling = lowered_ceiling({cause, "A", held}, two_cards(), earlier);
  return ceiling ? std::optional(ceiling->bytes) : std::nullopt;
}

TEST(Recovery, ACardsCeilingFollowsWhatItHeld) {
  EXPECT_EQ(ceiling_after(Cause::card, 8 * GiB, 0), 7 * GiB + allowance);
  EXPECT_EQ(ceiling_after(Cause::card, 8 * GiB, 1), 4 * GiB + allowance);
  EXPECT_EQ(ceiling_after(Cause::card, 8 * GiB, 2), 0U);
  EXPECT_EQ(ceiling_after(Cause::card, 0, 0), 8 * GiB + allowance);
  EXPECT_EQ(ceiling_after(Cause::card, 0, 1), 0U);
  EXPECT_EQ(lowered_ceiling({Cause::card, "unplanned", GiB}, two_cards(), 0)->bytes, 0U);
}

TEST(Recovery, OnlyTheKernelsKillLowersTheHostsCeilingAtOnce) {
  EXPECT_EQ(ceiling_after(Cause::killed_for_memory, 4 * GiB, 0), 3 * GiB);
  EXPECT_EQ(ceiling_after(Cause::killed_for_memory, 0, 0), 6 * GiB);
  for (const Cause cause : {Cause::killed, Cause::refused}) {
    EXPECT_EQ(ceiling_after(cause, 4 * GiB, 0), std::nullopt);
    EXPECT_EQ(ceiling_after(cause, 4 * GiB, 1), 2 * GiB);
    EXPECT_EQ(ceiling_after(cause, 100 * GiB, 2), 2 * GiB);
  }
}

TEST(Recovery, ACardOfAnyTrueSizeIsFittedOrLeftOutInThreeTries) {
  std::mt19937_64 random(1);
  for (int round = 0; round < 1000; ++round) {
    const Bytes true_room = random() % (16 * GiB);
    Recovery recovery;
    Bytes buffers = 16 * GiB;
    while (buffers > true_room) {
      const Bytes held = random() % (buffers + 1);  // a failure need not come when the card is full
      recovery.note({Cause::card, "A", held}, two_cards(buffers));
      const Bytes ceiling = recovery.ceilings().cards.at("A").bytes;
      ASSERT_LT(ceiling, buffers + allowance);
      buffers = ceiling == 0 ? 0 : ceiling - allowance;
    }
    EXPECT_EQ(recovery.ceilings().cards.size(), 1U);
    EXPECT_FALSE(recovery.ceilings().host);
  }
}

TEST(Recovery, EachCulpritHasItsOwnTries) {
  Recovery recovery;
  std::vector<std::string> last;
  const std::vector<Loss> losses = {
      {Cause::card, "A", GiB}, {Cause::card, "B", GiB}, {Cause::killed}, {Cause::crashed}};
  for (int round = 0; round < max_restarts; ++round) {
    last.clear();
    for (const Loss& loss : losses) last.push_back(recovery.note(loss, two_cards()));
  }
  EXPECT_THAT(last, testing::ElementsAre(EndsWith("without A"), EndsWith("without B"), EndsWith("less memory (3 of 3)"),
                                         EndsWith("restarting (3 of 3)")));
  for (const Loss& loss : losses) EXPECT_THROW(recovery.note(loss, two_cards()), Error);
  recovery.forgive();
  EXPECT_EQ(recovery.ceilings().cards.at("A").bytes, 0U);
  EXPECT_THAT(recovery.note({Cause::crashed}, two_cards()), EndsWith("(1 of 3)"));
}

TEST(Recovery, ACrashLowersNothing) {
  Recovery recovery;
  for (int round = 0; round < max_restarts; ++round) recovery.note({Cause::crashed, "A", GiB}, two_cards());
  EXPECT_EQ(recovery.ceilings(), Ceilings());
}

TEST(Recovery, APlanIsGivenUpOnlyIfItIsHeldBackAndTheRoomIsThere) {
  const plan::Plan before{.cushion = MiB, .start_tokens_per_second = 10, .devices = {{.weights = 8 * GiB}}};
  plan::Plan running{.cushion = MiB, .start_tokens_per_second = 2, .devices = {{.weights = 6 * GiB}}};
  EXPECT_TRUE(worth_planning_again(running, before, 2 * GiB));
  EXPECT_FALSE(worth_planning_again(running, before, 1 * GiB));
  running.start_tokens_per_second = 9;
  EXPECT_FALSE(worth_planning_again(running, before, 2 * GiB));
  running.cushion = GiB;
  EXPECT_TRUE(worth_planning_again(running, before, 2 * GiB));
}

}  // namespace
}  // namespace snug::scheduler
