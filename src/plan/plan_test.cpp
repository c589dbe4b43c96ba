#include "plan/plan.h"

#include <gmock/gmock.h>

#include "base/error.h"
#include "models/models.h"
#include "models/test_model.h"

namespace snug::plan {
namespace {

using testing::Contains;
using testing::HasSubstr;

// Llama 3.1 8B in Q8_0, whose cache takes 128 KiB a token.
const graph::Graph& eight_billion() {
  static const graph::Graph model =
      models::build_graph(models::test::make_header({32, 4096, 14336, 32, 8, 128256, 131072}));
  return model;
}

Machine with(Bytes available) { return {.host = {64 * GiB, available, 64 * GiB, "the container", 40e9, 8}}; }

Plan planned(Bytes available, const Wishes& wishes) {
  return std::get<Plan>(make_plan(eight_billion(), with(available), wishes));
}

Refusal refused(Bytes available, const Wishes& wishes) {
  return std::get<Refusal>(make_plan(eight_billion(), with(available), wishes));
}

int number_after(const std::vector<std::string>& suggestions, const std::string& flag) {
  for (const std::string& text : suggestions) {
    if (const auto at = text.find(flag); at != std::string::npos) return std::stoi(text.substr(at + flag.size()));
  }
  return 0;
}

TEST(Plan, TheDefaultContextIsTheLongestThatFitsAndIsFastEnough) {
  EXPECT_EQ(planned(60 * GiB, {}).context, 131072);
  EXPECT_EQ(planned(60 * GiB, {}).devices[0].kv, 16 * GiB);

  const DevicePlan tight = planned(10 * GiB, {}).devices[0];
  EXPECT_LT(tight.budget - tight.total(), 9 * MiB);  // a page is 8

  const Plan fast = planned(60 * GiB, {.min_speed = 3});
  EXPECT_GE(fast.tokens_per_second, 3);
  EXPECT_LT(planned(60 * GiB, {.context = fast.context + 1}).tokens_per_second, 3);
  EXPECT_THAT(planned(60 * GiB, {.min_speed = 1000}).warnings, Contains(HasSubstr("under --min-speed")));
}

TEST(Plan, NamesWhoSetTheLimit) {
  EXPECT_EQ(planned(20 * GiB, {.memory = 12 * GiB}).devices[0].limited_by, "--memory");
  EXPECT_EQ(planned(20 * GiB, {.memory = 30 * GiB}).devices[0].limited_by, "the container");
  EXPECT_THAT(refused(6 * GiB, {}).reason, HasSubstr("limited by the container"));  // in spite of the swap
}

TEST(Plan, SequencesShareAPoolThatHoldsAtLeastOneContext) {
  EXPECT_EQ(planned(60 * GiB, {.context = 8192, .parallel = 4}).kv_tokens, 4 * 8192);
  EXPECT_THAT(planned(10 * GiB, {.context = 8192, .parallel = 4}).kv_tokens,
              testing::AllOf(testing::Ge(8192), testing::Lt(2 * 8192)));
}

TEST(Plan, WhatARefusalSuggestsFits) {
  const Wishes wishes{.context = 65536, .memory = 10 * GiB};
  const Refusal refusal = refused(60 * GiB, wishes);
  EXPECT_GT(refusal.needed, 15 * GiB);
  const int context = number_after(refusal.suggestions, "--ctx ");
  EXPECT_EQ(planned(60 * GiB, {.context = context, .memory = wishes.memory}).context, context);
  EXPECT_GT(refused(60 * GiB, {.context = context + 64, .memory = wishes.memory}).needed, refusal.available);
  EXPECT_EQ(
      planned(60 * GiB, {.context = 65536, .memory = number_after(refusal.suggestions, "--memory ") * MiB}).context,
      65536);

  EXPECT_THAT(refused(5500 * MiB, {}).suggestions, Contains(HasSubstr("the same model in Q4_K_M")));
  EXPECT_THAT(refused(2 * GiB, {}).suggestions, Contains(HasSubstr("this one has 8.0 billion")));
  EXPECT_EQ(refused(0, {}).available, 0);
}

TEST(Plan, RefusesWishesThatMakeNoSense) {
  for (const Wishes& wishes :
       {Wishes{.context = 0}, {.context = max_context + 1}, {.parallel = 0}, {.threads = -1}, {.min_speed = -1}}) {
    EXPECT_THAT([&] { make_plan(eight_billion(), with(60 * GiB), wishes); },
                testing::Throws<Error>(testing::Property(&Error::failure, Failure::usage)));
  }
  EXPECT_GT(refused(60 * GiB, {.context = max_context, .parallel = max_parallel}).needed, 2048 * GiB);
}

TEST(Plan, NeverExceedsTheBudgetAndMoreMemoryNeverHurts) {
  std::mt19937 random(11);
  for (int round = 0; round < 40; ++round) {
    const auto pick = [&](unsigned most) { return static_cast<std::uint32_t>(1 + random() % most); };
    const graph::Graph model =
        models::build_graph(models::test::make_header({pick(12), 256 * pick(4), 256 * pick(12), 8, 1U << (pick(4) - 1),
                                                       1 + pick(60000), pick(40000), pick(2) == 1 ? 0U : 8U}));
    Wishes wishes{.parallel = static_cast<int>(pick(8))};
    if (pick(2) == 1) wishes.context = static_cast<int>(pick(20000));
    int context = 0;
    for (Bytes available = 16 * MiB; available < 4 * GiB; available += available / (1 + pick(6))) {
      const auto outcome = make_plan(model, with(available), wishes);
      if (const auto* refusal = std::get_if<Refusal>(&outcome)) {
        ASSERT_GT(refusal->needed, refusal->available);
        ASSERT_EQ(context, 0);
        continue;
      }
      const Plan& plan = std::get<Plan>(outcome);
      ASSERT_LE(plan.devices[0].total(), plan.devices[0].budget);
      ASSERT_LT(plan.devices[0].budget, available);
      ASSERT_GE(plan.kv_tokens, plan.context);
      ASSERT_GE(plan.context, context);
      context = plan.context;
      ASSERT_EQ(context, wishes.context.value_or(std::min(context, model.trained_context)));
    }
  }
}

}  // namespace
}  // namespace snug::plan
